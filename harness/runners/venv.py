"""The `venv` runner: a uv environment per stack, for machines without an engine."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from harness.builds.cache import ENVIRONMENTS, cache_folder, digest, lock
from harness.builds.local_wheels import used_by
from harness.builds.sources import Sources, host_sources
from harness.builds.space import wheel_needs
from harness.builds.target import Target
from harness.builds.uv import THIS_PYTHON, UvError, find_python, uv
from harness.builds.wheelhouse import Wheelhouse, names_of
from harness.builds.wheels import Wheels, resolve, with_hashes
from harness.domain.cell import Cell, Pinned
from harness.domain.errors import HostError
from harness.domain.execution import Execution, Log
from harness.runners import made
from harness.runners.launch import Launch
from harness.runners.local import refuse_settings
from harness.runners.on_host import OnHost, disturbed
from harness.runners.runner import Environment, Footprint

FOREIGN = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")  # these would let the host's packages in
PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


def _place(name: str) -> Path:
    """The stack's environment, or where to make it: never over one that holds somebody's work."""
    return next(
        folder
        for folder in made.places_for(name)
        if not made.holds_others_work(folder) or ((folder / PYTHON).exists() and not made.is_altered(folder))
    )


def _is_usable(folder: Path) -> bool:
    return made.is_complete(folder) and (folder / PYTHON).exists()


def _made_at(environment: Environment) -> int:
    try:
        return (Path(environment.python).parents[1] / made.COMPLETE).stat().st_mtime_ns
    except OSError:
        raise disturbed(f"its environment {environment.id} is gone") from None


class VenvRunner(OnHost):
    name = "venv"

    def __init__(self, offline: bool) -> None:
        self.offline = offline

    def accept(self, cell: Cell, log: Log) -> Cell:
        refuse_settings(self.name, cell, "base", "setup")
        if cell.stack.toolkit == "musa":
            raise HostError(
                "The venv runner cannot honour MUSA: only Moore Threads' own build of torch will do.",
                "Name their image in `base` and use --runner docker, or use --runner current where it is installed.",
            )
        if cell.python_is_default and not find_python(cell.stack.python, log):
            return replace(cell, stack=replace(cell.stack, python=THIS_PYTHON))
        return cell

    def target(self, cell: Cell, log: Log) -> Target:
        version = cell.stack.python
        return Target.on_host(version, find_python(version, log) or self._download_python(version, log))

    def _resolved(self, cell: Cell, log: Log, afresh: bool = False) -> tuple[str, Wheelhouse, Wheels]:
        """The environment's name first."""
        wheelhouse = Wheelhouse(self.target(cell, log), self.offline, log, afresh)
        wheels = resolve(wheelhouse, cell)
        return digest(wheelhouse.target.interpreter, wheels.layers), wheelhouse, wheels

    def pin(self, cell: Cell, afresh: bool, log: Log) -> Pinned:
        _, wheelhouse, wheels = self._resolved(cell, log, afresh)
        return Pinned({wheelhouse.target.platform: with_hashes(wheelhouse, wheels)})

    def footprint(self, cell: Cell, compiler: bool, log: Log) -> Footprint:
        """An environment is links into the cache."""
        name, wheelhouse, wheels = self._resolved(cell, log)
        needs = [] if _is_usable(_place(name)) else wheel_needs(wheelhouse, wheels.pins, wheels.index)[1]
        return Footprint([name], names_of(wheels.pins), needs)

    def drop(self, part: str) -> None:
        with lock(part):
            for folder in cache_folder(ENVIRONMENTS).glob(f"{part}*"):
                if not made.holds_others_work(folder):
                    made.remove(folder)

    def prepare(self, cell: Cell, compiler: bool, log: Log) -> Environment:
        name, fetcher, wheels = self._resolved(cell, log)
        local = used_by(cell, wheels.versions, wheels.index)
        with lock(name):
            if _is_usable(folder := _place(name)):
                log.write(f"==> environment {folder.name} is up to date\n")
            else:
                if folder.name != name:
                    first = cache_folder(ENVIRONMENTS) / name
                    log.remark(f"The environment {first} has been changed. It stays, and a new one is made beside it.")
                self._make(folder, fetcher, wheels, log)
        environment = Environment(folder.name, str(folder / PYTHON), packages=wheels.versions, local_wheels=local)
        self.require_prerequisites(environment, cell, next(folder.glob("lib/python*/site-packages"), None))
        return environment

    def _make(self, folder: Path, fetcher: Wheelhouse, wheels: Wheels, log: Log) -> None:
        for wait in [fetcher.fetch(layer, pins, wheels.index) for layer, pins in wheels.layers.items()]:
            wait()
        log.step("making the environment")
        cache_folder(ENVIRONMENTS)
        made.remove(folder)
        try:
            self._uv(log, "venv", "--python", str(fetcher.target.interpreter), str(folder))
        except UvError as error:
            raise HostError(f"Could not make an environment: {error.summary}.", "Check the disk.") from error
        wheelhouse = Wheelhouse(Target.on_host(fetcher.target.python, str(folder / PYTHON)), self.offline, log)
        wheelhouse.install(wheels.pins, wheels.index, "--compile-bytecode")
        made.seal(folder)

    def altered(self, cell: Cell, log: Log) -> Environment | None:
        folders = [folder for folder in made.altered_ones(self._resolved(cell, log)[0]) if _is_usable(folder)]
        return Environment(folders[-1].name, str(folders[-1] / PYTHON)) if folders else None

    def find(self, environment_id: str, image: str | None) -> Environment | str:
        folder = cache_folder(ENVIRONMENTS) / Path(environment_id).name
        if not _is_usable(folder):
            return f"its environment {environment_id} is gone"
        if made.is_altered(folder):
            return f"the packages in its environment {environment_id} have changed"
        return Environment(environment_id, str(folder / PYTHON))

    def execute(self, environment: Environment, launch: Launch, log: Log) -> Execution:
        """A check that lost its packages says nothing about the stack."""
        made_at = _made_at(environment)
        execution = super().execute(environment, launch, log)
        if _made_at(environment) != made_at:
            raise disturbed(f"its environment {environment.id} was removed and made again")
        return execution

    def inherited(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in FOREIGN}

    def _uv(self, log: Log, *arguments: str) -> str:
        return uv(*arguments, sources=Sources(dict(os.environ)), offline=self.offline, log=log).strip()

    def _download_python(self, version: str, log: Log) -> str:
        log.step(f"downloading Python {version}")
        try:
            uv("python", "install", "--no-bin", version, sources=host_sources(), offline=self.offline, log=log)
            return self._uv(log, "python", "find", "--system", version)
        except UvError as error:
            raise HostError(
                f"Python {version} is not installed, and could not be downloaded: {error.summary}.",
                f"Put python{version} on the PATH, or use --python {THIS_PYTHON}.",
            ) from error
