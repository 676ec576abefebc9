"""A stack to pinned wheels, and those wheels to installed files. All of it happens on the host."""

import json
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from harness.builds.cache import PINS, SCRATCH, cache_folder, digest, lock, patient_lock
from harness.builds.sources import Sources, host_sources
from harness.builds.target import Target
from harness.builds.uv import UvError, uv
from harness.catalog.rocm import multi_arch
from harness.catalog.torch_builds import (
    is_pypi_default,
    is_pytorch_index,
    needs_numpy_1,
    pytorch_index,
    release_of,
    variant,
)
from harness.domain.cell import BUNDLED, NO_TORCH, Cell, Pinned, Stack, pinned_version
from harness.domain.crew import CREW
from harness.domain.errors import GpumatrixError, HostError, StackError
from harness.domain.execution import Log
from harness.domain.progress import Progress
from harness.domain.versions import parts

# Capped, so that a new pytest cannot turn a sound stack red. pip is for `setup` lines.
SUITE = ["pytest>=8.1,<10", "pytest-benchmark>=4,<6", "pip"]
WORKLOAD = ["tiktoken", "safetensors", *SUITE]
# Wheels only, so that no package's code runs on the host. The best version on any index wins, as with pip.
POLICY = ("--only-binary", ":all:", "--index-strategy", "unsafe-best-match")
FROM_SOURCE = "rocm"  # the one exception: from ROCm 7.14 on torch needs it, and AMD ships no wheel of it
# CUDA's libraries, in layers of about a gigabyte. The engine stores one while the next downloads, and is quicker
# with what stays in its host's memory. torch releases with the same libraries share them.
LIBRARIES = {"blas": r"nvidia-cu(blas|fft)", "sparse": r"nvidia-cus(parse|olver)", "nvidia": r"nvidia-"}
NETWORK_FIX = "Check the network and pip's index, proxy and certificate settings."

Pins = dict[str, str]  # a package's name to its requirement, with hashes where the index gives them


@dataclass(frozen=True)
class Wheels:
    layers: dict[str, Pins]  # LIBRARIES, torch, cudnn, packages: from the most widely shared to the least
    index: str | None  # needed besides the host's own

    @property
    def pins(self) -> Pins:
        return {name: pin for layer in self.layers.values() for name, pin in layer.items()}

    @property
    def versions(self) -> dict[str, str]:
        return {name: pinned_version(pin) for name, pin in sorted(self.pins.items())}


@dataclass(frozen=True)
class Wheelhouse:
    target: Target
    offline: bool
    log: Log
    afresh: bool = False  # ask the indexes again

    def resolve(self, cell: Cell) -> Wheels:
        pinned, place = cell.pinned or Pinned(), self.target.platform
        if layers := pinned.wheels.get(place):
            return Wheels({name: dict(pins) for name, pins in layers.items()}, self._index(cell))
        if pinned.is_required:
            raise HostError(f"The lock has no wheels for {place}.", "Run `gpumatrix lock` here, with this runner.")
        if pinned.wheels:
            self.log.remark(f"The lock has no wheels of {cell.stack.id} for {place}, so they are resolved here.")
        wheels = self._resolve(cell)
        return self._as_they_were(wheels, pinned.versions) if pinned.versions else wheels

    def with_hashes(self, wheels: Wheels) -> dict[str, Pins]:
        """The layers. A folder of wheels lists no hashes, but uv works them out for a pylock.toml."""
        bare = {name: pin for name, pin in wheels.pins.items() if "--hash=" not in pin}
        for package in tomllib.loads(self.files(bare, wheels.index) if bare else "").get("packages", []):
            hashes = {file.get("hashes", {}).get("sha256") for file in package.get("wheels", [])}
            bare[package["name"]] += "".join(f" --hash=sha256:{one}" for one in sorted(filter(None, hashes)))
        return {key: {name: bare.get(name, pin) for name, pin in layer.items()} for key, layer in wheels.layers.items()}

    def _index(self, cell: Cell) -> str | None:
        """A lock names no place, so that each host may use its own mirror."""
        stack = cell.stack
        if cell.settings.index or stack.torch == NO_TORCH or stack.toolkit == "musa":
            return cell.settings.index
        return self._torch(stack, None)[1]

    def _as_they_were(self, wheels: Wheels, versions: Mapping[str, str]) -> Wheels:
        """In today's layers, so that the two images share all that is equal."""
        today = wheels.versions
        others = [f"{name}==={version}" for name, version in versions.items() if today.get(name) != version]
        if odd := next((one for one in others if not re.fullmatch(r"\w[\w.-]*===\w[\w.+!-]*", one)), None):
            raise HostError(f"{odd!r} is not a package with its version.", "Run the baseline again.")
        pins = wheels.pins | (self._pins(others, wheels.index, "--no-deps") if others else {})
        layers = {key: {name: pins[name] for name in layer if name in versions} for key, layer in wheels.layers.items()}
        layers["packages"] = layers.get("packages", {}) | {name: pins[name] for name in versions if name not in today}
        return Wheels({name: layer for name, layer in layers.items() if layer}, wheels.index)

    def _resolve(self, cell: Cell) -> Wheels:
        stack, packages = cell.stack, list(cell.settings.packages)
        if stack.torch == NO_TORCH:
            return Wheels({"packages": self._pins([*packages, *SUITE], cell.settings.index)}, cell.settings.index)
        if stack.toolkit == "musa":
            pins = self._pins([*WORKLOAD, *packages], cell.settings.index)
            # The base's torch, and the NumPy that it was built for, must not be shadowed.
            kept = {
                name: pin for name, pin in pins.items() if not re.match(r"(torch|numpy|triton)$|nvidia-|cuda-", name)
            }
            return Wheels({"packages": kept}, cell.settings.index)

        torch, index = self._torch(stack, cell.settings.index)
        core = [torch.split()[0], "numpy<2" if needs_numpy_1(stack.torch) else "numpy", *WORKLOAD]
        shared = self._pins(core, index)
        pins = (self._pins([*core, *packages], index) if packages else shared) | {"torch": torch}
        cudnn = {name: pins.pop(name) for name in list(pins) if re.fullmatch(r"nvidia-cudnn-cu\d+", name)}
        if stack.cudnn not in (None, BUNDLED):
            # On its own, because torch pins its cuDNN with ==.
            wanted = f"nvidia-cudnn-cu{parts(stack.toolkit_version)[0]}=={stack.cudnn}.*"
            cudnn = self._pins([wanted], cell.settings.index, "--no-deps")
        libraries = {
            layer: {name: pins.pop(name) for name in list(pins) if name in shared and re.match(pattern, name)}
            for layer, pattern in LIBRARIES.items()
        }
        layers = {
            **libraries,
            "torch": {name: pin for name, pin in pins.items() if name in shared},
            "cudnn": cudnn,
            "packages": {name: pin for name, pin in pins.items() if name not in shared},
        }
        return Wheels({name: layer for name, layer in layers.items() if layer}, index)

    def fetch(self, name: str, pins: Pins, index: str | None) -> Callable[[], None]:
        """Start bringing a layer's wheels into the cache, behind those asked for earlier. Returns what waits for them.

        One fetch runs at a time on a host, so two stacks that take a wheel from one index cannot both download it.
        """

        def download() -> None:
            with patient_lock("downloads"), tempfile.TemporaryDirectory(dir=cache_folder(SCRATCH)) as folder:
                self.install(pins, index, "--target", folder)  # uv cannot only download; this adds mere links

        crew = CREW.get()
        finished = crew.in_line(digest(pins, index, asdict(self.target)), download).result if crew else download

        def wait() -> None:
            self.log.step(f"fetching the wheels of the {name} layer")
            finished()

        return wait

    def files(self, pins: Pins, index: str | None) -> str:
        """The pins as pylock.toml, which tells each file's place and often its size. Empty if nobody answers."""
        return _files(self.target, self.offline, tuple(pin.split()[0] for pin in pins.values()), index)

    def install(self, pins: Pins, index: str | None, *where: str) -> None:
        try:
            self._uv(("install", "-r", "-", "--no-deps", *where), list(pins.values()), index)
        except UvError as error:
            fix = "Run once without --offline." if self.offline else f"{NETWORK_FIX} Check the free disk space too."
            fix += " If the index has dropped or changed a file, `gpumatrix lock --upgrade` renews a lock's pins, and"
            fix += " `gpumatrix clean --downloads` forgets the others."
            raise HostError(f"Could not fetch the wheels: {error.summary}.", fix) from error

    def _torch(self, stack: Stack, own_index: str | None) -> tuple[str, str | None]:
        """torch's pin, and the index that has it if the host's own sources do not."""
        short = len(parts(stack.torch)) < 3 and not release_of(stack.torch)
        loose = f"torch=={stack.torch}.*" if short else f"torch=={stack.torch}"
        labelled = [] if short else [f"torch==={stack.torch}+{variant(stack)}"]
        system = sys.platform if self.target.interpreter else "linux"
        places: list[tuple[str, str | None]]
        if own_index:
            places = [(requirement, own_index) for requirement in (*labelled, loose)]
        elif is_pypi_default(stack, system, self.target.machine):
            places = [(loose if short else f"torch==={stack.torch}", None)]  # == would also take a +cpu build
        else:
            places = [(r, None) for r in labelled] + [(r, pytorch_index(stack)) for r in labelled or [loose]]
        # A place that has answered before goes first, so that a second run asks nobody.
        places.sort(key=lambda place: not self._file([place[0]], place[1], ("--no-deps",), alone=True).exists())
        for requirement, index in places:
            try:
                return self._pins([requirement], index, "--no-deps", alone=True)["torch"], index
            except GpumatrixError as error:
                cause = error.cause
        raise HostError(
            f"Could not find torch {stack.torch} ({variant(stack)}, Python {self.target.python}). {cause}",
            f"{NETWORK_FIX} Or name a mirror or a folder of wheels in `index`, or choose a build that they offer.",
        )

    def _file(self, requirements: list[str], index: str | None, flags: tuple[str, ...], alone: bool) -> Path:
        return cache_folder(PINS) / f"{digest(requirements, index, flags, alone, asdict(self.target))}.json"

    def _pins(self, requirements: list[str], index: str | None, *flags: str, alone: bool = False) -> Pins:
        """Resolved once and kept, so that a new release of some dependency does not rebuild every image."""
        file = self._file(requirements, index, flags, alone)
        with lock(file.stem):
            if self.afresh or not file.exists():
                more = "" if flags else " and its dependencies"
                self.log.step(f"resolving {requirements[0].replace('===', '==')}{more}")
                pins = self._compile(requirements, index, alone, flags)
                file.with_suffix(".part").write_text(json.dumps(pins))
                file.with_suffix(".part").replace(file)
            return dict(json.loads(file.read_text()))

    def _uv(self, command: tuple[str, ...], requirements: list[str], index: str | None, alone: bool = False) -> str:
        sources, stdin = _sources(index, alone), "\n".join(requirements)
        arguments = ("pip", *command, *POLICY, *self.target.arguments, *sources.arguments)
        try:
            return uv(*arguments, stdin=stdin, sources=sources, offline=self.offline, log=self.log)
        except UvError as error:
            if not re.search(rf"\b{FROM_SOURCE}[\[=`\s][^\n]*(no usable wheels|no binary distribution)", str(error)):
                raise
            if index and not _is_trusted(index):
                cause = f"This torch needs the source package `{FROM_SOURCE}`, whose code would run on this host."
                fix = "If you trust the `index`, name it in PIP_EXTRA_INDEX_URL too; a folder, in PIP_FIND_LINKS."
                raise HostError(cause, fix) from error
        arguments += ("--no-binary", FROM_SOURCE)
        return uv(*arguments, stdin=stdin, sources=sources, offline=self.offline, log=self.log)

    def _compile(self, requirements: list[str], index: str | None, alone: bool, flags: tuple[str, ...]) -> Pins:
        try:
            command = ("compile", "-", "--no-header", "--no-annotate", "--generate-hashes", "--strip-extras", *flags)
            command += ("--refresh",) * (self.afresh and not self.offline and not os.environ.get("UV_OFFLINE"))
            text = self._uv(command, requirements, index, alone)
        except UvError as error:
            cause = f"{error.summary}."
            if self.offline:
                raise HostError(f"Not in the cache: {cause}", "Run once without --offline.") from error
            # Only an index that knows the package can show that its versions do not fit.
            if "No solution" in str(error) and not re.search(r"not found in the|could not be queried", str(error)):
                self._refuse_closed_indexes(str(error), _sources(index, alone))
                raise StackError(cause, "Choose versions that exist and fit together.") from error
            raise HostError(cause, f"Check the names in `packages`. {NETWORK_FIX}") from error
        found = re.findall(r"(?m)^([\w.-]+)==(\S+)(.*)$", text.replace("\\\n", ""))
        return {name: " ".join([f"{name}==={version}", *hashes.split()]) for name, version, hashes in found}

    def _refuse_closed_indexes(self, failure: str, sources: Sources) -> None:
        """Under our policy uv takes a refusal for an empty index, so each is asked alone under uv's own."""
        lacked = re.search(r"(?:no versions? of|following versions of|only(?= \S+[=<>])) ([\w.-]+)", failure)
        for index in sources.indexes if lacked else ():
            alone = sources.only(index)
            command = ("pip", "compile", "-", "--no-deps", "--no-build", *self.target.arguments, *alone.arguments)
            try:
                uv(*command, stdin=lacked[1] if lacked else "", sources=alone, offline=False, log=Log(Progress()))
            except UvError as error:
                # PyTorch's index refuses whatever it lacks.
                if re.search(r"\b40[13] (Unauthorized|Forbidden)", str(error)) and not is_pytorch_index(index):
                    raise HostError(f"{error.summary}.", f"Renew its login. {NETWORK_FIX}") from error


@cache  # a matrix's cells share most of their layers
def _files(target: Target, offline: bool, requirements: tuple[str, ...], index: str | None) -> str:
    with suppress(UvError, HostError):
        command = ("compile", "-", "--no-header", "--no-deps", "--format", "pylock.toml")
        return Wheelhouse(target, offline, Log(Progress()))._uv(command, list(requirements), index)
    return ""


def _is_trusted(index: str) -> bool:
    """AMD's, PyTorch's, or one that this host's own settings name. A matrix may come from anyone."""
    return multi_arch().serves(index) or is_pytorch_index(index) or host_sources().names(index)


def _sources(index: str | None, alone: bool = False) -> Sources:
    sources = host_sources()
    return sources if index is None else sources.only(index) if alone else sources.also(index)
