"""Base images: find, pull or bootstrap one, and ask which Python, torch, libraries and compilers it has."""

import os
import re
import shlex
import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from docker.errors import APIError
from packaging.requirements import Requirement
from pydantic import BaseModel, ConfigDict, Field

from harness.envs.cache import digest, read_note, scratch_folder, write_note
from harness.envs.docker.engine import Engine, engine_error, engine_errors
from harness.envs.docker.images import ensure_interpreter
from harness.envs.docker.recipe import Recipe, checked_image_name, images_folder, make_recipe
from harness.envs.installed import BUILD_VALUE, toolkit_of
from harness.envs.on_host import run_logged
from harness.envs.prerequisites import inventory_script, read_inventory
from harness.envs.runners import unfit_for_default_image
from harness.envs.uv import Platform
from harness.envs.wheelhouse import Wheelhouse
from harness.envs.wheels import resolve, takes_base_packages, with_hashes
from harness.model.cell import BUNDLED, FROM_BASE, BaseImage, Cell, Pinned, Toolkit
from harness.model.errors import HostError
from harness.model.progress import Log
from harness.model.versions import covers, is_below, line_of
from harness.vendors import VENDOR_OF
from harness.vendors.torch_builds import pythons_of
from harness.vendors.wheels import any_vendors, wheels_of

BOOTSTRAPPED = "gpumatrix-base:debian"
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON_PROBE = "import sys, platform as p; print('found', '%d.%d' % sys.version_info[:2], p.machine(), *p.libc_ver())"
TARGET = re.compile(r"found (3\.\d+) (\w+) glibc (2\.\d+)")
OLDEST_TORCH = "1.13"  # that the checks run on
# Nothing is imported: some builds of torch load only beside a driver.
TORCH_PROBE = r"""
import json, os, re
from importlib import metadata, util
with open(os.path.join(os.path.dirname(util.find_spec("torch").origin), "version.py")) as file:
    build = dict(re.findall(r'''{build_value}''', file.read()))
packages = {{"torch": build["version"]}}
for package in metadata.distributions():
    name = re.sub(r"[-_.]+", "-", package.metadata["Name"] or "").lower()
    needs_torch = any(re.match(r"torch(?![\w.-])(?!.*extra *==)", line) for line in package.requires or ())
    if needs_torch or re.match(r"{companions}", name):
        packages.setdefault(name, package.version)
print("torch:", json.dumps(dict(build, packages=packages)))
"""


def torch_probe() -> str:
    """Return the script whose output `BaseTorch.from_answer` reads."""
    companions = any_vendors(lambda wheels: wheels.packages, "numpy$|(pytorch-)?triton|torch(vision|audio)$")
    return TORCH_PROBE.format(build_value=BUILD_VALUE, companions=companions)


class BaseTorch(BaseModel):
    """A base image's own torch, such as NGC's. Its further fields are the other values in torch/version.py."""

    model_config = ConfigDict(extra="allow")

    version: str = Field(pattern=r"^\d[\w.+!-]{0,80}$")
    packages: dict[str, str]  # torch, and those that were built with it or that it was built for

    @classmethod
    def from_answer(cls, answer: str) -> "BaseTorch | None":
        with suppress(ValueError):
            if found := re.search(r"(?m)^torch: (.+)$", answer):
                return cls.model_validate_json(found[1])
        return None

    @property
    def toolkit(self) -> tuple[Toolkit, str]:
        return toolkit_of({name: str(value) for name, value in self if value})

    def kept_by(self, cell: Cell) -> Cell:
        """Return the cell with this torch and its toolkit, or unchanged if it asks for another torch."""
        stack = cell.stack
        if not cell.may_keep_base_torch or VENDOR_OF[stack.toolkit].torch_from_base or self._is_unfit_for(cell):
            return cell
        toolkit = self.toolkit[0]
        is_named = toolkit not in cell.unnamed and stack.toolkit != "cpu"
        version = stack.toolkit_version if is_named else FROM_BASE
        stack = replace(stack, torch=FROM_BASE, toolkit=toolkit, toolkit_version="" if toolkit == "cpu" else version)
        for axis, value in stack.extra_versions.items():
            if value == BUNDLED:  # no wheel of torch is installed, so none bundles it
                stack = stack.with_version(axis, None)
        return replace(cell, stack=stack)

    def _is_unfit_for(self, cell: Cell) -> bool:
        stack = cell.stack
        locked = cell.pinned.wheels.values() if cell.pinned else ()
        toolkit, toolkit_version = self.toolkit
        is_named = stack.toolkit != "cpu" and stack.toolkit not in cell.unnamed
        wanted = [one for one in map(Requirement, cell.settings.packages) if one.name.lower() == "torch"]
        return (
            is_below(self.version, OLDEST_TORCH)
            or stack.toolkit not in ("cpu", toolkit)
            or (is_named and not covers(toolkit_version, line_of(stack.toolkit_version)))
            or not all(one.specifier.contains(self.version, prereleases=True) for one in wanted)
            or any("torch" in layers for layers in locked)
        )


def default_base(cell: Cell) -> str:
    vendor = VENDOR_OF[cell.stack.toolkit]
    if vendor.torch_from_base:
        image = wheels_of(vendor).torch_module or "torch"
        raise HostError(
            f"This cell needs the {image} image that {vendor.label} makes for this card as its base.",
            "Name it in `base` or --base-image.",
        )
    if error := unfit_for_default_image(cell):
        raise error
    return vendor.image.name if vendor.image else f"python:{cell.stack.python}-slim-bookworm"


def repository_of(name: str) -> str:
    return re.sub(r"^(docker\.io/)?(library/)?|(:\w[\w.-]*)?(@.*)?$", "", name)


def by_digest(cell: Cell) -> str | None:
    """Return the base's name by its registry's digest, if a lock has one."""
    base = cell.pinned.base if cell.pinned else None
    return f"{repository_of(cell.settings.base or default_base(cell))}@{base.digest}" if base and base.digest else None


@dataclass(frozen=True)
class Base:
    name: str
    id: str
    platform: Platform
    lacks_python: bool = False
    digest: str | None = None
    present: frozenset[str] = frozenset()  # the names of the prerequisites that it has
    torch: BaseTorch | None = None

    @property
    def image(self) -> BaseImage:
        return BaseImage(self.id, self.digest)

    def wheelhouse(self, offline: bool, log: Log, afresh: bool = False) -> Wheelhouse:
        return Wheelhouse(self.platform, offline, log, afresh, self.torch.packages if self.torch else {})

    def recipe(self, cell: Cell, compiler: bool, offline: bool, log: Log) -> Recipe:
        wheelhouse = self.wheelhouse(offline, log)
        version = self.torch.toolkit[1] if self.torch and cell.stack.torch == FROM_BASE else ""
        return make_recipe(cell, self.name, compiler, wheelhouse, self.lacks_python, self.present, version)

    def replaced_torch(self, cell: Cell) -> str | None:
        """Return the version of the base's own torch if an accepted cell gets another in its place."""
        return self.torch.version if self.torch and not takes_base_packages(cell.stack) else None


class BaseStore(ABC):
    """Chooses and describes a cell's base. A subclass says where the images are kept, and how one is run."""

    offline: bool
    failures: dict[str, HostError]  # so that each cell does not wait for the same one
    runner: ClassVar[str]
    pull_fix: ClassVar[str]
    lost_fix: ClassVar[str]  # for a locked base that came from no registry

    @abstractmethod
    def image(self, name: str) -> BaseImage | None:
        """Return the image of that name or id, if it is here."""

    @abstractmethod
    def fetch(self, name: str, log: Log) -> None:
        """Pull an image, or raise HostError."""

    @abstractmethod
    def add_archive(self, archive: Path, log: Log) -> None:
        """Keep a root file system as BOOTSTRAPPED."""

    @abstractmethod
    def with_python(self, name: str, image_id: str, log: Log) -> str:
        """Add Python to a base, unless that was done before, and return the id of that image."""

    @abstractmethod
    def output_of(self, image_id: str, command: list[str], log: Log) -> str: ...

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[object]: ...

    def to_lock(self, base: Base) -> BaseImage:
        """Return the base as a lock records it."""
        return base.image

    def for_cell(self, cell: Cell, log: Log) -> tuple[Cell, Base]:
        """Return the cell, with the base's Python and torch if it names none, and its base."""
        named = cell.settings.base
        name = self._pinned(cell, log) or (self._named(named, log) if named else self._default(cell, log))
        if not (image := self.image(name)):
            raise HostError(f"The base image {name} was removed meanwhile.", "Run it again.")
        platform, present, torch = self._probe(image.id, cell.stack.python, log)
        lacks_python = platform is None
        if lacks_python:
            platform, present, torch = self._probe(self.with_python(name, image.id, log), cell.stack.python, log)
        if platform is None:
            raise HostError(
                f"The base image {name} has no Python 3 built on glibc that an ordinary user may run.",
                "Use one such as python:3.11-slim; torch's wheels do not run on Alpine.",
            )
        base = Base(name, image.id, platform, lacks_python, image.digest, present, torch)
        python = platform.python
        if torch:
            cell = torch.kept_by(cell)
        if cell.stack.python in (python, FROM_BASE):
            return cell, base
        if cell.python_is_default and python in (pythons_of(cell.stack.torch) or [python]):
            return replace(cell, stack=replace(cell.stack, python=python)), base
        raise HostError(
            f"The base image {name} has Python {python}, not {cell.stack.python}.",
            f"Use --python {python}, or a --base-image that has Python {cell.stack.python}.",
        )

    def platform(self, cell: Cell, log: Log) -> Platform | None:
        """Return the platform that the cell's torch must suit, or None if it keeps the base's."""
        cell, base = self.for_cell(cell, log)
        return None if cell.stack.torch == FROM_BASE else base.platform

    def pin(self, cell: Cell, afresh: bool, log: Log) -> Pinned:
        """Return the cell's base and wheels, for the lock."""
        if afresh:
            self.renew(cell, log)
        base = self.for_cell(cell, log)[1]
        wheelhouse = base.wheelhouse(self.offline, log, afresh)
        layers = with_hashes(wheelhouse, resolve(wheelhouse, cell))
        return Pinned({base.platform.key: layers}, base=self.to_lock(base))

    def renew(self, cell: Cell, log: Log) -> None:
        """Pull what the base's tag stands for today, if it came from a registry."""
        base = self.for_cell(cell, log)[1]
        if self.to_lock(base).digest and not self.offline:
            self.fetch(base.name, log)

    def _pinned(self, cell: Cell, log: Log) -> str | None:
        """Return the name of the base that the cell's lock pins, pulling it if need be, or None if it pins none."""
        pinned = cell.pinned or Pinned()
        if pinned.base is None:
            if pinned.is_required:
                fix = f"Run `gpumatrix lock --runner {self.runner}`."
                raise HostError("The lock has no base image for this cell.", fix)
            if pinned.wheels:
                log.remark(f"The lock has no base image for {cell.stack.id}, so it is chosen here.")
            return None
        reference = by_digest(cell)
        for name in filter(None, (reference, cell.settings.base, BOOTSTRAPPED, pinned.base.id)):
            image = self.image(checked_image_name(name))
            if image and (name == reference or image.id == pinned.base.id):
                return name
        if reference:
            return self._named(reference, log)
        cause = f"The lock's base image {pinned.base.id[:19]} is not here, and came from no registry."
        raise HostError(cause, self.lost_fix)

    def _named(self, name: str, log: Log) -> str:
        """Return the name, once that image is here."""
        if not self.image(checked_image_name(name)):
            if name in self.failures:
                raise self.failures[name]
            try:
                self._pull(name, log)
            except HostError as error:
                self.failures[name] = error
                raise
        return name

    def _default(self, cell: Cell, log: Log) -> str:
        """Return the official Python image, or else one that is made from this host's Debian packages."""
        official = default_base(cell)
        if VENDOR_OF[cell.stack.toolkit].image:  # Debian has no driver for its cards
            return self._named(official, log)
        if not self.image(official) and (bootstrapped := self.image(BOOTSTRAPPED)):
            platform = self._probe(bootstrapped.id, cell.stack.python, log)[0]
            if cell.python_is_default or (platform and platform.python == cell.stack.python):
                return BOOTSTRAPPED
        try:
            return self._named(official, log)
        except HostError as error:
            log.write(f"{error.cause}\n")
            with self.lock("bootstrap"):
                if not self.image(BOOTSTRAPPED):
                    if self.offline or not shutil.which("apt-get") or BOOTSTRAPPED in self.failures:
                        raise self.failures.get(BOOTSTRAPPED, error) from None
                    log.progress.say(f"Could not pull {official}; making {BOOTSTRAPPED} from Debian's packages.")
                    self._bootstrap(log)
        return BOOTSTRAPPED

    def _pull(self, name: str, log: Log) -> None:
        if self.offline:
            raise HostError(f"The base image {name} is not here, and --offline forbids pulling it.", self.pull_fix)
        self.fetch(name, log)

    def _bootstrap(self, log: Log) -> None:
        log.step("bootstrapping a base image")
        with scratch_folder() as folder:
            script = f"sh {shlex.quote(str(images_folder() / 'bootstrap-base'))} - > root.tar"
            if run_logged(["sh", "-c", script], log, 1800, folder, os.environ):
                self.failures[BOOTSTRAPPED] = HostError(
                    f"No base image could be pulled or bootstrapped: {log.text().splitlines()[-1]}",
                    "Name an image that can be had as --base-image, or use --runner venv.",
                )
                raise self.failures[BOOTSTRAPPED]
            self.add_archive(folder / "root.tar", log)

    def _probe(self, image_id: str, python: str, log: Log) -> tuple[Platform | None, frozenset[str], BaseTorch | None]:
        """Ask an image for its Python, its prerequisites and its torch. The answer is cached."""
        # The same choice of interpreter as in the Dockerfile.
        script = f'python=$(command -v python{python} || command -v python3 || command -v python)\n"$python" -c "$0"\n'
        script += f'"$python" -c {shlex.quote(torch_probe())} 2>/dev/null\n'
        script += inventory_script(python)
        note = f"{digest(image_id, script)}.txt"
        answer = read_note(note)
        if not TARGET.search(answer):
            answer = self.output_of(image_id, ["/bin/sh", "-c", script, PYTHON_PROBE], log)
            write_note(note, answer)
        found = TARGET.search(answer)
        platform = Platform(found[1], found[2], found[3]) if found else None
        return platform, read_inventory(answer, python), BaseTorch.from_answer(answer)


@dataclass
class Bases(BaseStore):
    """The base images on one engine."""

    engine: Engine
    offline: bool
    failures: dict[str, HostError] = field(default_factory=dict)

    runner = "docker"
    pull_fix = (
        "Check its name and the registry, or give a local image as --base-image; images/bootstrap-base makes one."
    )
    lost_fix = "Bring it with `docker save` and `docker load`, or choose anew with `gpumatrix lock --upgrade`."

    def for_cell(self, cell: Cell, log: Log) -> tuple[Cell, Base]:
        with engine_errors("Could not get the base image"):
            return super().for_cell(cell, log)

    def image(self, name: str) -> BaseImage | None:
        if not (image := self.engine.image(name)):
            return None
        places = {repository_of(place): place.split("@")[1] for place in image.attrs.get("RepoDigests") or ()}
        return BaseImage(str(image.id), places.get(repository_of(name)) if name != BOOTSTRAPPED else None)

    def fetch(self, name: str, log: Log) -> None:
        with engine_errors("Could not get the base image"):
            self.engine.pull(name, self.pull_fix, log)

    def add_archive(self, archive: Path, log: Log) -> None:
        repository, tag = BOOTSTRAPPED.split(":")
        changes = [f"ENV PATH={SEARCH_PATH}", f"LABEL {self.engine.owned}"]
        answer = self.engine.client.api.import_image(str(archive), repository, tag, changes=changes)
        if not self.engine.image(BOOTSTRAPPED):
            raise engine_error("Could not import the base image", str(answer))

    def with_python(self, name: str, image_id: str, log: Log) -> str:
        tag = ensure_interpreter(self.engine, name, image_id, self.offline, log)
        return str(self.engine.client.images.get(tag).id)

    def output_of(self, image_id: str, command: list[str], log: Log) -> str:
        return self.engine.output_of(image_id, command, last_lines=100)

    def lock(self, name: str) -> AbstractContextManager[object]:
        return self.engine.lock(name)

    def to_lock(self, base: Base) -> BaseImage:
        """Leave out the digest that containerd's store gives even to an image of no registry."""
        if base.digest and not self.offline and self.engine.uses_containerd:
            try:
                self.engine.client.images.get_registry_data(f"{repository_of(base.name)}@{base.digest}")
            except APIError:
                return BaseImage(base.id, None)
        return base.image
