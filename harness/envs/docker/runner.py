"""The `docker` runner. The checks' files travel through the engine's API; only the user's own programs get mounts."""

import inspect
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

from docker.errors import NotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import Mount

from harness.envs import machine_speed
from harness.envs.docker.bases import Base, Bases
from harness.envs.docker.builds import LOST
from harness.envs.docker.devices import (
    inside,
    is_rootless,
    options_on,
    refuse_unreachable,
    variables_inside,
    when_cards_are_free,
)
from harness.envs.docker.engine import ENGINE_ERRORS, WITHOUT_SELINUX, Engine, Remote, engine_errors
from harness.envs.docker.images import built_in, built_otherwise, ensure_image, layer_tags, missing_layers
from harness.envs.docker.recipe import PYTHON, Recipe
from harness.envs.docker.registry import Registry, recipe_key
from harness.envs.docker.removal import clean_engine, remove_image
from harness.envs.docker.streams import (
    Attached,
    Secrets,
    connect_terminal,
    filled_volume,
    has_terminal,
    pack,
    unpack_one,
)
from harness.envs.local_wheels import changed_since, used_by
from harness.envs.on_host import owner, write_decoded
from harness.envs.project import checked_packages
from harness.envs.project_files import project_hash
from harness.envs.runner import (
    COMMAND,
    GRACE_SECONDS,
    WORKLOAD_ENV,
    BuildEstimate,
    Environment,
    Launch,
    Process,
    Program,
    Runner,
    SharedPath,
    files_hash,
    workload_files,
)
from harness.envs.uv import Platform
from harness.envs.weights import SHA256
from harness.envs.wheelhouse import layer_need, names_of, wheel_needs
from harness.model.card import Card, PassThrough
from harness.model.cell import Cell, Pinned
from harness.model.errors import HostError
from harness.model.progress import EVENTS_LIMIT_BYTES, Execution, Log, Progress
from harness.vendors import VENDORS
from harness.vendors.cpu import cards as cpu

VOLUME = "/gpumatrix"
WORK = f"{VOLUME}/work"
WEIGHTS = "/weights"
CONTAINER_ENV = {"HOME": "/tmp", "USER": "nobody"}  # torch looks both up, and the user may have no passwd entry


class DockerRunner(Runner):
    name = "docker"
    why_usable = "An engine answers, and a base image is at hand."

    def __init__(
        self, offline: bool, repository: str | None = None, remote: Remote | None = None, removes_abandoned: bool = True
    ) -> None:
        super().__init__(offline, repository)
        self.engine = Engine(remote)
        self.bases = Bases(self.engine, offline)
        self.registry = Registry(self.engine, repository, offline) if repository else None
        if removes_abandoned:
            with engine_errors("Could not remove the containers of an earlier run"):
                self.engine.remove_abandoned()

    def beside(self, kind: type[Runner]) -> Runner:
        if not issubclass(kind, DockerRunner):
            return super().beside(kind)
        return kind(self.offline, None, self.engine.remote, removes_abandoned=False)

    def require_usable(self, cell: Cell, log: Log) -> None:
        if not cell.settings.base:  # a named base that cannot be had is the cell's error
            self.accept(cell, log)

    def accept(self, cell: Cell, log: Log) -> Cell:
        is_pullable = self.registry and any(self._pullable(cell, compiler, log) for compiler in (False, True))
        return cell if is_pullable else self.bases.for_cell(cell, log)[0]  # a pull needs no base

    def platform(self, cell: Cell, log: Log) -> Platform | None:
        return self.bases.platform(cell, log)

    def _pullable(self, cell: Cell, compiler: bool, log: Log) -> str | None:
        """Return the cell's tag in the registry, if the registry has that image."""
        key = recipe_key(cell, compiler, self.engine.machine)
        return key if self.registry and self.registry.digest_of(key, log) else None

    def _recipe(self, cell: Cell, compiler: bool, log: Log) -> tuple[Recipe, Base]:
        base = self.bases.for_cell(replace(cell, python_is_default=False), log)[1]  # `accept` has settled that
        return base.recipe(cell, compiler, self.offline, log), base

    def pin(self, cell: Cell, afresh: bool, log: Log) -> Pinned:
        return self.bases.pin(cell, afresh, log)

    def estimate(self, cell: Cell, compiler: bool, log: Log) -> BuildEstimate:
        if self.registry and (key := self._pullable(cell, compiler, log)):
            return BuildEstimate([self.registry.local_tag(key)])
        recipe, base = self._recipe(cell, compiler, log)
        tags, final = layer_tags(recipe, base.id, cell.stack.id)
        needs = []
        with engine_errors("Could not look for the image"):
            folder = self.engine.folder
            for tag, layer in missing_layers(self.engine, recipe, tags, final).items():
                size, downloads = wheel_needs(recipe.wheelhouse, layer.pins, recipe.index)
                needs += downloads
                if folder:
                    needs.append(layer_need(tag, size, folder, self.engine.uses_containerd))
        wheels = [name for layer in recipe.layers for name in names_of(layer.pins)]
        return BuildEstimate([*tags, final], wheels, needs, recipe.dockerfile)

    def remove_part(self, part: str) -> None:
        with suppress(*ENGINE_ERRORS):
            remove_image(self.engine, part)

    @classmethod
    def clean(cls, dry_run: bool, progress: Progress) -> list[str]:
        try:
            engine = Engine()
        except HostError:
            progress.say("No Docker engine answers, so no image was looked for.")
            return []
        return list(clean_engine(engine, dry_run))

    def build(self, cell: Cell, compiler: bool, log: Log) -> Environment:
        project = cell.settings.project
        content = project_hash(project) if project else None
        environment = self._pull_or_build(cell, compiler, log)
        if not project:
            return environment
        if project_hash(project) != content:
            raise HostError("The project was edited while it was being built.", "Run it again.")
        machine = "aarch64" if self.engine.machine == "arm64" else "x86_64"
        declared = checked_packages(cell, Platform(cell.stack.python, machine), environment.packages)
        checked = list(dict.fromkeys([*built_in(self._image(environment), "project"), *declared]))
        return replace(environment, project_hash=content, checked_packages=checked)

    def _image(self, environment: Environment) -> Image:
        with engine_errors("Could not look for the image"):
            return self.engine.client.images.get(environment.id)

    def _pull_or_build(self, cell: Cell, compiler: bool, log: Log) -> Environment:
        if self.registry and (key := self._pullable(cell, compiler, log)):
            pulled = self.registry.pull(key, log)
            # The tag covers only the local wheels that `packages` names. The label lists their dependencies too.
            changed = [*changed_since(pulled.local_wheels, pulled.packages, cell)]
            # Nor can a tag tell which packages have no wheel, and so depend on the cards.
            changed += [f"build of {one}" for one in built_otherwise(self._image(pulled), cell)]
            if not changed:
                return pulled
            lacked = min(changed)
            log.remark(f"The registry's image of {cell.stack.id} lacks this host's {lacked}, so it is built here.")
            cell = self.bases.for_cell(cell, log)[0]
        elif self.registry:
            log.remark(f"{self.registry.repository} has no such image of {cell.stack.id}, so it is built here.")
        recipe, base = self._recipe(cell, compiler, log)
        local_wheels = used_by(cell, recipe.packages, recipe.index)
        with engine_errors("The engine failed during the build"):
            tag = ensure_image(self.engine, recipe, base.name, base.id, cell.stack.id, log)
            image_id = str(self.engine.client.images.get(tag).id)
        return Environment(
            id=image_id,
            python=PYTHON,
            image=tag,
            packages=recipe.packages,
            base=base.image,
            recipe=recipe_key(cell, compiler, self.engine.machine),
            local_wheels=local_wheels,
            replaced_torch=base.replaced_torch(cell),
        )

    def check(self, environment: Environment, launch: Launch, log: Log) -> Execution:
        options = self._container_options(environment, launch.cell, launch.cards or [Card("cpu", "cpu")], WORKLOAD_ENV)
        env = options["environment"]
        files = launch.files(WEIGHTS if launch.weights else None, env)
        secrets = Secrets.take(env, launch.cell.settings, environment.python)

        @contextmanager
        def create(labels: dict[str, str]) -> Iterator[Container]:
            command = secrets.wrap([environment.python, *COMMAND])
            with self.engine.container(environment.id, command, working_dir=WORK, labels=labels, **options) as made:
                made.put_archive(VOLUME, pack({f"work/{name}": data for name, data in files.items()}, 0o777))
                yield made

        with engine_errors("The engine could not run the checks"):
            # A volume, since a tmpfs is gone when the container stops. A stopping engine may leave it, for `clean`.
            options["mounts"].append(Mount(VOLUME, None, labels=self.engine.labels))
            if launch.weights:
                weights = {name: launch.weights / name for name in SHA256}
                volume = filled_volume(self.engine, environment.id, "weights", SHA256, weights, log)
                options["mounts"].append(Mount(WEIGHTS, volume, read_only=True))
            if self.engine.remote:  # the workload then travels once, and not with each container
                own = {name.removeprefix("workload/"): files.pop(name) for name in workload_files()}
                volume = filled_volume(self.engine, environment.id, "workload", files_hash(workload_files()), own, log)
                options["mounts"].append(Mount(f"{WORK}/workload", volume, read_only=True))
            with when_cards_are_free(self.engine, launch, create, log) as container:
                secrets.start(container)
                return self._watch(container, launch.seconds, log)

    def cpu_model(self, environment: Environment) -> str | None:
        with engine_errors("Could not ask the engine"), inside(self.engine, environment.id, PassThrough()) as machine:
            return cpu.model_name(machine)

    def measure_speed(self, environment: Environment) -> tuple[str, float]:
        if not self.engine.remote:
            return super().measure_speed(environment)
        command = [environment.python, "-IS", "-c", inspect.getsource(machine_speed)]
        with engine_errors("The engine could not time its host"):
            said = self.engine.output_of(environment.id, command, last_lines=1)
        if not (found := re.fullmatch(r"([\w.-]{1,60}) ([1-9]\d*\.\d+|0\.\d*[1-9]\d*)\s*", said)):
            raise HostError(f"The engine could not time its host: {said[:200]}", "Check that its containers start.")
        return found[1], float(found[2])

    def _container_options(
        self, environment: Environment, cell: Cell, cards: Sequence[Card], more: Mapping[str, str]
    ) -> dict[str, Any]:
        """Return the options that the checks and the user's programs have in common."""
        access = VENDORS[cards[0].vendor].cards.pass_through(cards)
        refuse_unreachable(self.engine, environment.id, cards)
        return {
            "environment": {**CONTAINER_ENV, **variables_inside(cell, cards), **more},
            "tmpfs": {"/tmp": "exec,mode=1777"},  # exec, for compiled kernels
            "shm_size": f"{len(cards)}g",
            "init": True,
            "mounts": [],
            **options_on(self.engine, access),
        }

    def find(self, environment_id: str, image: str | None) -> Environment | str:
        with engine_errors("Could not look for the image"):
            tagged = self.engine.image(image) if image else None
            if tagged and tagged.id != environment_id:
                return f"the image {image} is now another ({str(tagged.id)[:19]}, was {environment_id[:19]})"
            is_there = tagged or (re.fullmatch(r"sha256:\w{64}", environment_id) and self.engine.image(environment_id))
        return Environment(environment_id, PYTHON, image) if is_there else f"its image {image} is gone"

    def path_inside(self, share: SharedPath) -> str:
        return f"/mnt/{share.name}"

    def start(self, environment: Environment, program: Program) -> AbstractContextManager[Process]:
        options = self._container_options(environment, program.cell, program.cards, WORKLOAD_ENV)
        return self._started(environment, program, options)

    def interact(self, environment: Environment, program: Program) -> int:
        """Give the user's program a network and a writable root, whose changes end with the container."""
        variables = {"PYTHONUNBUFFERED": "1"} | ({"TERM": os.environ.get("TERM", "xterm")} if has_terminal() else {})
        options = self._container_options(environment, program.cell, program.cards, variables)
        options |= {"network_mode": None, "read_only": False, "tmpfs": {}, "tty": has_terminal()}
        with self._started(environment, program, options) as attached:
            return connect_terminal(attached)

    @contextmanager
    def _started(self, environment: Environment, program: Program, options: dict[str, Any]) -> Iterator[Attached]:
        secrets = Secrets.take(options["environment"], program.cell.settings, environment.python)
        with engine_errors("The engine could not run it"):
            options["mounts"] += [
                Mount(self.path_inside(share), str(share.path.resolve()), "bind", read_only=not share.writable)
                for share in program.shared_paths
            ]
            options["user"] = "0:0" if is_rootless(self.engine) else "{}:{}".format(*owner())  # its root is the user
            with self.engine.container(
                environment.id,
                secrets.wrap(program.command),
                working_dir=self.path_inside(program.shared_paths[0]),
                stdin_open=True,
                **options | WITHOUT_SELINUX,
            ) as container:
                attached = Attached(container, options.get("tty", False))
                secrets.start(container)
                yield attached

    def _watch(self, container: Container, timeout: float, log: Log) -> Execution:
        """Log the container's output until it ends or runs out of time, and then read its events."""

        def stop() -> None:
            with suppress(*ENGINE_ERRORS):
                container.kill()
                return
            with suppress(OSError, *ENGINE_ERRORS):  # an engine that has frozen would never end the log
                output.close()

        output = container.logs(stream=True, follow=True)
        start = time.monotonic()
        deadline = threading.Timer(timeout + GRACE_SECONDS, stop)
        deadline.daemon = True
        deadline.start()
        try:
            write_decoded(output, log)
            code = container.wait()["StatusCode"]
        finally:
            deadline.cancel()
        timed_out = time.monotonic() - start >= timeout
        container.reload()
        if container.attrs["State"].get("OOMKilled"):
            raise HostError("The container ran out of memory.", "Give the engine more, or use --profile quick.")
        if code in LOST and not timed_out:
            raise HostError("The engine lost the container, as it does when its host restarts.", "Run it again.")
        events = b""
        with suppress(NotFound):
            events = unpack_one(container.get_archive(f"{WORK}/events.jsonl")[0], EVENTS_LIMIT_BYTES)
        return Execution(code, timed_out, events.decode(errors="replace"))
