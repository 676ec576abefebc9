"""The table of runners, and the choice of one for a cell. Importing this module loads no runner."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from harness.model.errors import HostError, InputError
from harness.vendors import VENDOR_OF, VENDORS

if TYPE_CHECKING:
    from harness.envs.runner import Runner
    from harness.envs.uv import Platform
    from harness.model.cell import Cell
    from harness.model.progress import Log

AUTO = "auto"
APPTAINER = "apptainer"  # the runner, and its program


@dataclass(frozen=True)
class RunnerEntry:
    """Where a runner's class is, and the facts that `plan` needs without the cost of importing it."""

    where: str  # module:Class
    # Its images are on an engine: it takes --hosts and --registry, and builds on each Slurm node.
    has_images: bool = False
    # Its images are files in the cache, which Slurm's nodes share.
    has_image_files: bool = False
    # It builds the stack that a cell names. Otherwise there is no lock, no bisect and no rebuilt baseline.
    installs: bool = True
    # A cell with a target gets it, and --runner does not offer it.
    is_for_targets: bool = False
    # `run --kubernetes` starts it for each pod, and --runner does not offer it.
    is_for_pods: bool = False

    @property
    def is_contained(self) -> bool:
        """Tell whether a cell runs on a base image, and so inherits no variable of the shell's."""
        return self.has_images or self.has_image_files


# `auto` takes the first that installs and is usable, and Apptainer only for a cell that no other could build.
RUNNERS = {
    "docker": RunnerEntry("harness.envs.docker.runner:DockerRunner", has_images=True),
    APPTAINER: RunnerEntry("harness.envs.apptainer.runner:ApptainerRunner", has_image_files=True),
    "venv": RunnerEntry("harness.envs.venv:VenvRunner"),
    "current": RunnerEntry("harness.envs.current:CurrentRunner", installs=False),
    "environment": RunnerEntry("harness.targets.runner:EnvironmentRunner", installs=False, is_for_targets=True),
    "image": RunnerEntry("harness.targets.image:ImageRunner", has_images=True, installs=False, is_for_targets=True),
    "sif": RunnerEntry("harness.targets.sif:SifRunner", has_image_files=True, installs=False, is_for_targets=True),
    "kubernetes": RunnerEntry(
        "harness.envs.kubernetes.runner:PodRunner", has_images=True, installs=False, is_for_pods=True
    ),
}


def runner_choices() -> list[str]:
    """Return the values of --runner."""
    return [AUTO, *(name for name, entry in RUNNERS.items() if not (entry.is_for_targets or entry.is_for_pods))]


def runner_class(name: str) -> type[Runner]:
    found: type[Runner] = resolve_name(RUNNERS[name].where)
    return found


def candidates(wanted: str) -> dict[str, RunnerEntry]:
    """Return the runners that a value of --runner may come to mean, in the order in which they are tried."""
    if wanted != AUTO:
        return {wanted: RUNNERS[wanted]}
    return {name: entry for name, entry in RUNNERS.items() if entry.installs and name != APPTAINER}


def default_runner(*, has_images: bool) -> str:
    """Return the name that `auto` stands for where the runner must have images, or must have none."""
    return next(name for name, entry in candidates(AUTO).items() if entry.has_images == has_images)


def runner_for_slurm() -> str:
    """Return the name that `auto` stands for under Slurm, whose nodes rarely have an engine."""
    return APPTAINER if shutil.which(APPTAINER) else default_runner(has_images=False)


def _needs_an_image(cell: Cell) -> bool:
    return bool(cell.settings.base or cell.settings.setup or VENDOR_OF[cell.stack.toolkit].torch_from_base)


def unfit_for_default_image(cell: Cell) -> HostError | None:
    """Return why no host could run the cell on its vendor's own base image, if it names no other."""
    from harness.model.cell import FROM_BASE  # `--help` loads this module
    from harness.vendors.torch_builds import pythons_of

    vendor = VENDOR_OF[cell.stack.toolkit]
    if "linux" not in vendor.systems:
        return vendor.cards.why_no_containers()
    image = None if cell.settings.base or cell.settings.target else vendor.image
    if image and image.python not in (pythons_of(cell.stack.torch) or [image.python]):
        cause = f"The base image {image.name} has Python {image.python}, too new for torch {cell.stack.torch}."
        return HostError(cause, "Use --runner venv, a newer torch, or a --base-image with another Python.")
    if image and not cell.python_is_default and cell.stack.python not in (image.python, FROM_BASE):
        cause = f"The base image {image.name} has Python {image.python}, not {cell.stack.python}."
        return HostError(cause, f"Use --runner venv, --python {image.python}, or a --base-image with that Python.")
    return None


def _refuse_containers(cell: Cell) -> None:
    """Raise if no container on this host could run the cell's device or its toolkit."""
    for vendor in (VENDORS[cell.device.vendor], VENDOR_OF[cell.stack.toolkit]):
        if error := vendor.cards.why_no_containers():
            raise error


class Runners:
    """The runners of one command. Each starts when a cell first needs it, and each choice is announced once."""

    def __init__(self, wanted: str, offline: bool, repository: str | None = None, remote: Runner | None = None) -> None:
        if wanted == AUTO and (repository or remote):
            wanted = default_runner(has_images=True)
        self.wanted = wanted
        self.offline = offline
        self.repository = repository
        self.remote = remote
        self._started: dict[str, Runner | HostError] = {}
        self._announced: set[str] = set()

    def named(self, name: str) -> Runner:
        """Return the runner of that name, or raise the reason why it cannot start."""
        if self.remote and name == self.remote.name:
            return self.remote
        if name not in RUNNERS:  # a stored result may come from a later release
            raise HostError(
                f"There is no runner named {name}.", f"Use --runner with one of {', '.join(runner_choices())}."
            )
        if name not in self._started:
            try:
                kind = runner_class(name)
                self._started[name] = self.remote.beside(kind) if self.remote else kind(self.offline, self.repository)
            except HostError as error:
                self._started[name] = error
        runner = self._started[name]
        if isinstance(runner, HostError):
            raise runner
        return runner

    def choose(self, cell: Cell, log: Log) -> Runner:
        """Return the runner that was asked for, or under `auto` the first that is usable for this cell."""
        if cell.settings.target:
            return self._for_target(cell.settings.target, cell.settings.target_is_image, log)
        if self.wanted != AUTO:
            return self.named(self.wanted)
        refusals: list[HostError] = []
        may_take_apptainer = _needs_an_image(cell) and shutil.which(APPTAINER)
        for name in RUNNERS:
            if name not in candidates(AUTO) and not (name == APPTAINER and may_take_apptainer):
                continue
            try:
                if RUNNERS[name].is_contained:
                    _refuse_containers(cell)
                runner = self.named(name)
                runner.require_usable(cell, log)
            except HostError as error:
                refusals.append(error)
            else:
                reason = " ".join(error.cause for error in refusals) or runner.why_usable
                self._announce(f"Runner: {name}. {reason}".rstrip(), log)
                return runner
        raise refusals[-1]

    def _for_target(self, target: str, is_image: bool, log: Log) -> Runner:
        """Return the runner for a target. An image goes to Apptainer if that was asked for, or no engine answers."""
        if target.endswith(".sif") and not Path(target).is_dir():
            if is_image:
                raise InputError(f"There is no file {target}.", "Check its path.")
            return self.named("sif")
        if not is_image:
            return self.named("environment")
        if self.wanted == APPTAINER:
            return self.named("sif")
        try:
            return self.named("image")
        except HostError as error:
            if self.wanted != AUTO or not shutil.which(APPTAINER):
                raise
            self._announce(f"Runner: {APPTAINER}. {error.cause}", log)
            return self.named("sif")

    def platform(self, cell: Cell, log: Log) -> Platform | None:
        """Return the platform that the cell's torch must suit, under the runner that it would get."""
        runner = self.choose(cell, log)
        return runner.platform(runner.accept(cell, log), log)

    def _announce(self, text: str, log: Log) -> None:
        log.write(f"{text}\n")
        if text not in self._announced:
            self._announced.add(text)
            log.progress.say(text)
