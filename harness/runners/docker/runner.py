"""Run work in a container. The checks' files travel through the API; only the user's own programs get mounts."""

import codecs
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from docker.errors import NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount

from harness.builds.cache import digest, lock
from harness.builds.recipe import PYTHON, Recipe, make_recipe
from harness.builds.space import Need, names_of, wheel_needs
from harness.builds.weights import SHA256
from harness.builds.wheels import Wheelhouse
from harness.domain.cell import Cell, Pinned
from harness.domain.errors import HostError
from harness.domain.execution import EVENTS_LIMIT_BYTES, Execution, Log
from harness.domain.host import Card, PassThrough
from harness.runners.docker.archives import pack, unpack_one
from harness.runners.docker.attached import Attached, converse, has_terminal
from harness.runners.docker.bases import Base, Bases
from harness.runners.docker.engine import ENGINE_ERRORS, Engine, trouble
from harness.runners.docker.images import ensure_image, layer_tags, missing_layers, remove_image
from harness.runners.docker.secrets import Secrets
from harness.runners.ownership import owner
from harness.runners.runner import (
    COMMAND,
    GRACE_SECONDS,
    WORKLOAD_ENV,
    Environment,
    Footprint,
    Launch,
    Process,
    Program,
    Share,
)
from harness.vendors import VENDORS

VOLUME, WORK, WEIGHTS = "/gpumatrix", "/gpumatrix/work", "/weights"
CONTAINER_ENV = {"HOME": "/tmp", "USER": "nobody"}  # torch looks both up, and the user may have no passwd entry


def device_options(access: PassThrough, runtimes: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"devices": [f"{file}:{file}:rw" for file in access.device_files]}
    options["group_add"] = list(access.groups)
    if access.nvidia_ids:
        options["device_requests"] = [DeviceRequest(device_ids=list(access.nvidia_ids), capabilities=[["gpu"]])]
    if access.runtime:
        if access.runtime not in runtimes:
            raise HostError(
                f"Docker has no runtime called {access.runtime}, so it cannot pass the card in.",
                "Install the vendor's container toolkit and restart Docker.",
            )
        options["runtime"] = access.runtime
    return options


class DockerRunner:
    name = "docker"

    def __init__(self, offline: bool) -> None:
        self.offline, self.engine = offline, Engine()
        self.bases = Bases(self.engine, offline)
        with trouble("Could not remove the containers of an earlier run"):
            self.engine.sweep()

    def accept(self, cell: Cell, log: Log) -> Cell:
        return self.bases.for_cell(cell, log)[0]

    def _recipe(self, cell: Cell, compiler: bool, log: Log) -> tuple[Recipe, Base]:
        base = self.bases.for_cell(cell, log)[1]
        wheelhouse = Wheelhouse(base.target, self.offline, log)
        return make_recipe(cell, base.name, compiler, wheelhouse, base.lacks_python), base

    def pin(self, cell: Cell, afresh: bool, log: Log) -> Pinned:
        if afresh:
            self.bases.renew(cell, log)
        base = self.bases.for_cell(cell, log)[1]
        wheelhouse = Wheelhouse(base.target, self.offline, log, afresh)
        return Pinned({base.target.platform: wheelhouse.with_hashes(wheelhouse.resolve(cell))}, base=base.image)

    def footprint(self, cell: Cell, compiler: bool, log: Log) -> Footprint:
        recipe, base = self._recipe(cell, compiler, log)
        (tags, final), needs = layer_tags(recipe, base.id, cell.stack.id), []
        with trouble("Could not look for the image"):
            for tag, layer in missing_layers(self.engine, recipe, tags, final).items():
                size, downloads = wheel_needs(recipe.wheelhouse, layer.pins, recipe.index)
                needs += downloads
                # Until a layer is stored, its container holds it too.
                needs += [Need(tag, self.engine.folder, size, size)] if self.engine.folder else []
        wheels = [name for layer in recipe.layers for name in names_of(layer.pins)]
        return Footprint([*tags, final], wheels, needs, recipe.dockerfile)

    def drop(self, part: str) -> None:
        with suppress(*ENGINE_ERRORS):
            remove_image(self.engine, part)

    def prepare(self, cell: Cell, compiler: bool, log: Log) -> Environment:
        recipe, base = self._recipe(cell, compiler, log)
        with trouble("The engine failed during the build"):
            tag = ensure_image(self.engine, recipe, base.name, base.id, cell.stack.id, self.offline, log)
            return Environment(str(self.engine.client.images.get(tag).id), PYTHON, tag, recipe.packages, base.image)

    def execute(self, environment: Environment, launch: Launch, log: Log) -> Execution:
        options = self._on_cards(launch.cell, launch.cards or [Card("cpu", "cpu")], WORKLOAD_ENV)
        env = options["environment"]
        files, secrets = launch.files(WEIGHTS if launch.weights else None, env), Secrets.take(env, environment.python)
        with trouble("The engine could not run the checks"):
            mounts = [Mount(VOLUME, None)]  # a volume, since a tmpfs is gone when the container stops
            if launch.weights:
                mounts.append(Mount(WEIGHTS, self._weights_volume(environment, launch.weights, log), read_only=True))
            with self.engine.container(
                environment.id,
                secrets.before([environment.python, *COMMAND]),
                working_dir=WORK,
                mounts=mounts,
                **options,
            ) as container:
                entries: dict[str, bytes | Path] = {f"work/{name}": content for name, content in files.items()}
                container.put_archive(VOLUME, pack(entries, folder_mode=0o777))
                secrets.start(container)
                return self._watch(container, launch.seconds, log)

    def _on_cards(self, cell: Cell, cards: Sequence[Card], more: Mapping[str, str]) -> dict[str, Any]:
        """What the checks and the user's programs have alike."""
        access = VENDORS[cards[0].vendor].pass_through(cards)
        # The container holds only the cell's cards, which a number meant for the host could only hide.
        own = {name: value for name, value in cell.settings.env.items() if not name.endswith("_VISIBLE_DEVICES")}
        with trouble("The engine does not describe itself"):
            runtimes = list(self.engine.client.info().get("Runtimes", {})) if access.runtime else []
        return {
            "environment": {**CONTAINER_ENV, **own, **access.env, **more},
            "tmpfs": {"/tmp": "exec,mode=1777"},  # exec, for compiled kernels
            "shm_size": f"{len(cards)}g",
            "init": True,
            **device_options(access, runtimes),
        }

    def find(self, environment_id: str, image: str | None) -> Environment | str:
        with trouble("Could not look for the image"):
            tagged = self.engine.image(image) if image else None
            if tagged and tagged.id != environment_id:
                return f"the image {image} is now another ({str(tagged.id)[:19]}, was {environment_id[:19]})"
            is_there = tagged or (re.fullmatch(r"sha256:\w{64}", environment_id) and self.engine.image(environment_id))
        return Environment(environment_id, PYTHON, image) if is_there else f"its image {image} is gone"

    def place(self, share: Share) -> str:
        return f"/mnt/{share.name}"

    @contextmanager
    def start(self, environment: Environment, program: Program) -> Iterator[Process]:
        with self._started(environment, program, self._on_cards(program.cell, program.cards, WORKLOAD_ENV)) as attached:
            yield attached

    def interact(self, environment: Environment, program: Program) -> int:
        """The user's program may want the network, and more room than memory gives. Its changes are thrown away."""
        terminal = {"TERM": os.environ.get("TERM", "xterm")} if has_terminal() else {}
        options = self._on_cards(program.cell, program.cards, {"PYTHONUNBUFFERED": "1", **terminal})
        options |= {"network_mode": None, "read_only": False, "tmpfs": {}, "tty": has_terminal()}
        with self._started(environment, program, options) as attached:
            return converse(attached)

    @contextmanager
    def _started(self, environment: Environment, program: Program, options: dict[str, Any]) -> Iterator[Attached]:
        secrets = Secrets.take(options["environment"], environment.python)
        with trouble("The engine could not run it"):
            is_rootless = "name=rootless" in self.engine.client.info().get("SecurityOptions", [])
            mounts = [
                Mount(self.place(share), str(share.path.resolve()), "bind", read_only=not share.writable)
                for share in program.shares
            ]
            with self.engine.container(
                environment.id,
                secrets.before(program.command),
                user="0:0" if is_rootless else "{}:{}".format(*owner()),  # a rootless engine's root is the user
                working_dir=self.place(program.shares[0]),
                mounts=mounts,
                security_opt=["no-new-privileges", "label=disable"],  # SELinux would refuse the mounts
                stdin_open=True,
                **options,
            ) as container:
                attached = Attached(container, options.get("tty", False))
                secrets.start(container)
                yield attached

    def _watch(self, container: Container, timeout: float, log: Log) -> Execution:
        def stop() -> None:
            with suppress(*ENGINE_ERRORS):
                container.kill()

        start, deadline = time.monotonic(), threading.Timer(timeout + GRACE_SECONDS, stop)
        deadline.daemon = True
        deadline.start()
        try:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            for chunk in container.logs(stream=True, follow=True):
                log.write(decoder.decode(chunk))
            code = container.wait()["StatusCode"]
        finally:
            deadline.cancel()
        timed_out = time.monotonic() - start >= timeout
        container.reload()
        if container.attrs["State"].get("OOMKilled"):
            raise HostError("The container ran out of memory.", "Give the engine more, or use --profile quick.")
        events = b""
        with suppress(NotFound):
            events = unpack_one(container.get_archive(f"{WORK}/events.jsonl")[0], EVENTS_LIMIT_BYTES)
        return Execution(code, timed_out, events.decode(errors="replace"))

    def _weights_volume(self, environment: Environment, folder: Path, log: Log) -> str:
        name = f"gpumatrix-weights-{digest(SHA256, self.engine.labels)}"
        with lock(name):
            self.engine.client.volumes.create(name, labels=self.engine.labels)
            with self.engine.container(environment.id, ["true"], mounts=[Mount(WEIGHTS, name)]) as helper:
                try:
                    list(helper.get_archive(f"{WEIGHTS}/complete")[0])
                except NotFound:
                    log.step("copying the weights to the engine")
                    helper.put_archive(WEIGHTS, pack({**{file: folder / file for file in SHA256}, "complete": b""}))
        return name
