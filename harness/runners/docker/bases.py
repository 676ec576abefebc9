"""Base images: found, pulled or bootstrapped, then asked which Python, libraries and compilers they have."""

import os
import re
import shlex
import shutil
import tempfile
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

from docker.errors import APIError

from harness.builds.cache import PINS, SCRATCH, cache_folder, digest
from harness.builds.prerequisites import UNKNOWN, System
from harness.builds.recipe import checked_image_name, images_folder
from harness.builds.target import Target
from harness.builds.wheelhouse import Wheelhouse
from harness.domain.cell import FROM_BASE, BaseImage, Cell, Pinned
from harness.domain.errors import HostError
from harness.domain.execution import Log
from harness.runners.docker import base_torch
from harness.runners.docker.base_torch import BaseTorch
from harness.runners.docker.engine import Engine, engine_error, transferred, trouble
from harness.runners.docker.images import ensure_interpreter
from harness.runners.local import run_logged

BOOTSTRAPPED = "gpumatrix-base:debian"
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
QUESTION = "import sys, platform as p; print('found', '%d.%d' % sys.version_info[:2], p.machine(), *p.libc_ver())"
TARGET = re.compile(r"found (3\.\d+) (\w+) glibc (2\.\d+)")


def default_base(cell: Cell) -> str:
    if cell.stack.toolkit == "musa":
        raise HostError(
            "A MUSA image needs Moore Threads' torch_musa image for this card as its base.",
            "Name it in `base` or --base-image.",
        )
    return f"python:{cell.stack.python}-slim-bookworm"


def _repository(name: str) -> str:
    return re.sub(r"^(docker\.io/)?(library/)?|(:\w[\w.-]*)?(@.*)?$", "", name)


def by_digest(cell: Cell) -> str | None:
    """The base as its registry knows it, if a lock says."""
    base = cell.pinned.base if cell.pinned else None
    return f"{_repository(cell.settings.base or default_base(cell))}@{base.digest}" if base and base.digest else None


@dataclass(frozen=True)
class Base:
    name: str
    id: str
    target: Target
    lacks_python: bool = False
    digest: str | None = None
    system: System = UNKNOWN
    torch: BaseTorch | None = None

    @property
    def image(self) -> BaseImage:
        return BaseImage(self.id, self.digest)

    def wheelhouse(self, offline: bool, log: Log, afresh: bool = False) -> Wheelhouse:
        return Wheelhouse(self.target, offline, log, afresh, self.torch.packages if self.torch else {})

    def replaced_torch(self, cell: Cell) -> str | None:
        return self.torch.replaced_in(cell) if self.torch else None


@dataclass
class Bases:
    engine: Engine
    offline: bool
    failures: dict[str, HostError] = field(default_factory=dict)  # so that each cell does not wait for the same one

    def for_cell(self, cell: Cell, log: Log) -> tuple[Cell, Base]:
        """The base, and the cell with the base's Python and torch if it named none."""
        with trouble("Could not get the base image"):
            name = self._pinned(cell, log) or self._unpinned(cell, log)
            image = self.engine.client.images.get(name)
            places = {_repository(place): place.split("@")[1] for place in image.attrs.get("RepoDigests") or ()}
            image_id, own = str(image.id), places.get(_repository(name)) if name != BOOTSTRAPPED else None
            target, system, torch = self._probe(image_id, cell.stack.python)
            lacks_python = target is None
            if lacks_python:
                tag = ensure_interpreter(self.engine, name, image_id, self.offline, log)
                target, system, torch = self._probe(str(self.engine.client.images.get(tag).id), cell.stack.python)
        if target is None:
            raise HostError(
                f"The base image {name} has no Python 3 built on glibc that an ordinary user may run.",
                "Use one such as python:3.11-slim; torch's wheels do not run on Alpine.",
            )
        base = Base(name, image_id, target, lacks_python, own, system, torch)
        python, cell = base.target.python, torch.kept_by(cell) if torch else cell
        if cell.stack.python in (python, FROM_BASE):
            return cell, base
        if cell.python_is_default:
            return replace(cell, stack=replace(cell.stack, python=python)), base
        raise HostError(
            f"The base image {name} has Python {python}, not {cell.stack.python}.",
            f"Use --python {python}, or a --base-image that has Python {cell.stack.python}.",
        )

    def to_lock(self, base: Base) -> BaseImage:
        """containerd's store gives a digest to every image, also to one that no registry has."""
        if base.digest and not self.offline and self.engine.uses_containerd:
            try:
                self.engine.client.images.get_registry_data(f"{_repository(base.name)}@{base.digest}")
            except APIError:
                return BaseImage(base.id, None)
        return base.image

    def renew(self, cell: Cell, log: Log) -> None:
        """Pull what the tag stands for today, if it came from a registry."""
        base = self.for_cell(cell, log)[1]
        if self.to_lock(base).digest and not self.offline:
            with trouble("Could not get the base image"):
                self._pull(base.name, log)

    def _pinned(self, cell: Cell, log: Log) -> str | None:
        pinned = cell.pinned or Pinned()
        if pinned.base is None:
            if pinned.is_required:
                raise HostError("The lock has no base image for this cell.", "Run `gpumatrix lock --runner docker`.")
            if pinned.wheels:
                log.remark(f"The lock has no base image for {cell.stack.id}, so it is chosen here.")
            return None
        reference = by_digest(cell)
        for name in filter(None, (reference, cell.settings.base, BOOTSTRAPPED, pinned.base.id)):
            image = self.engine.image(checked_image_name(name))
            if image and (name == reference or image.id == pinned.base.id):
                return name
        if reference:
            return self._named(reference, log)
        raise HostError(
            f"The lock's base image {pinned.base.id[:19]} is not here, and came from no registry.",
            "Bring it with `docker save` and `docker load`, or choose anew with `gpumatrix lock --upgrade`.",
        )

    def _unpinned(self, cell: Cell, log: Log) -> str:
        return self._named(cell.settings.base, log) if cell.settings.base else self._default(cell, log)

    def _named(self, name: str, log: Log) -> str:
        if not self.engine.image(checked_image_name(name)):
            if name not in self.failures:
                try:
                    self._pull(name, log)
                    return name
                except HostError as error:
                    self.failures[name] = error
            raise self.failures[name]
        return name

    def _default(self, cell: Cell, log: Log) -> str:
        official = default_base(cell)
        if not self.engine.image(official) and self.engine.image(BOOTSTRAPPED):
            target = self._probe(str(self.engine.client.images.get(BOOTSTRAPPED).id), cell.stack.python)[0]
            if cell.python_is_default or (target and target.python == cell.stack.python):
                return BOOTSTRAPPED
        try:
            return self._named(official, log)
        except HostError as error:
            log.write(f"{error.cause}\n")
            with self.engine.lock("bootstrap"):
                if not self.engine.image(BOOTSTRAPPED):
                    if self.offline or not shutil.which("apt-get") or BOOTSTRAPPED in self.failures:
                        raise self.failures.get(BOOTSTRAPPED, error) from None
                    log.progress.say(f"Could not pull {official}; making {BOOTSTRAPPED} from Debian's packages.")
                    self._bootstrap(log)
        return BOOTSTRAPPED

    def _pull(self, name: str, log: Log) -> None:
        fix = "Check its name and the registry, or give a local image as --base-image; images/bootstrap-base makes one."
        if self.offline:
            raise HostError(f"The base image {name} is not here, and --offline forbids pulling it.", fix)
        log.step(f"pulling {name}")
        try:
            for event in self.engine.client.api.pull(name, stream=True, decode=True):
                if "error" in event:
                    raise HostError(f"Could not pull {name}: {event['error']}", fix)
                log.progress.detail(transferred(event))
        except APIError as error:
            raise HostError(f"Could not pull {name}: {error.explanation}", fix) from error

    def _bootstrap(self, log: Log) -> None:
        log.step("bootstrapping a base image")
        with tempfile.TemporaryDirectory(dir=cache_folder(SCRATCH)) as folder:
            script = f"sh {shlex.quote(str(images_folder() / 'bootstrap-base'))} - > root.tar"
            if run_logged(["sh", "-c", script], log, 1800, Path(folder), os.environ):
                self.failures[BOOTSTRAPPED] = HostError(
                    f"No base image could be pulled or bootstrapped: {log.text().splitlines()[-1]}",
                    "Give a local image as --base-image, or use --runner venv.",
                )
                raise self.failures[BOOTSTRAPPED]
            repository, tag = BOOTSTRAPPED.split(":")
            changes = [f"ENV PATH={SEARCH_PATH}", f"LABEL {self.engine.owned}"]
            answer = self.engine.client.api.import_image(f"{folder}/root.tar", repository, tag, changes=changes)
        if not self.engine.image(BOOTSTRAPPED):
            raise engine_error("Could not import the base image", str(answer))

    def _probe(self, image_id: str, python: str) -> tuple[Target | None, System, BaseTorch | None]:
        """One container for each image. Its answer is kept."""
        # The same choice of interpreter as in the Dockerfile.
        script = f'python=$(command -v python{python} || command -v python3 || command -v python)\n"$python" -c "$0"\n'
        script += f'"$python" -c {shlex.quote(base_torch.QUESTION)} 2>/dev/null\n'
        script += System.question(python)
        file = cache_folder(PINS) / f"{digest(image_id, script)}.txt"
        answer = file.read_text(encoding="utf-8") if file.exists() else ""
        if not TARGET.search(answer):
            with self.engine.container(image_id, ["/bin/sh", "-c", script, QUESTION]) as container:
                container.start()
                container.wait(timeout=120)
                answer = container.logs(tail=100).decode(errors="replace")
            part = file.with_suffix(f".{uuid.uuid4().hex}")
            part.write_text(answer, encoding="utf-8")
            part.replace(file)
        found = TARGET.search(answer)
        target = Target(*found.groups()) if found else None
        return target, System.from_answer(answer, python), BaseTorch.from_answer(answer)
