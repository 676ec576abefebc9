"""The `venv` runner: a uv environment per stack, for machines without an engine."""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.builds.cache import ENVIRONMENTS, cache_folder, digest, lock
from harness.builds.sources import Sources, host_sources
from harness.builds.space import names_of, wheel_needs
from harness.builds.target import Target
from harness.builds.uv import THIS_PYTHON, UvError, find_python, uv
from harness.builds.wheelhouse import Wheelhouse
from harness.builds.wheels import Wheels, resolve, with_hashes
from harness.domain.cell import Cell, Pinned
from harness.domain.errors import HostError
from harness.domain.execution import Execution, Log
from harness.runners.launch import Launch
from harness.runners.local import refuse_settings
from harness.runners.on_host import OnHost, disturbed
from harness.runners.runner import Environment, Footprint

FOREIGN = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")  # these would let the host's packages in
PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


def _packages(folder: Path) -> str:
    """`exec -- pip install` could change them."""
    found = [*folder.glob("lib/python*/site-packages/*.dist-info"), *folder.glob("Lib/site-packages/*.dist-info")]
    return digest(sorted(path.name for path in found))


def _remove(folder: Path) -> None:
    with suppress(OSError):  # first, so that half an environment never counts as one
        (folder / "complete").unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _made_at(environment: Environment) -> int:
    try:
        return (Path(environment.python).parents[1] / "complete").stat().st_mtime_ns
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
        is_made = isinstance(self.find(name, None), Environment)
        return Footprint(
            [name], names_of(wheels.pins), [] if is_made else wheel_needs(wheelhouse, wheels.pins, wheels.index)[1]
        )

    def drop(self, part: str) -> None:
        with lock(part):
            _remove(cache_folder(ENVIRONMENTS) / part)

    def prepare(self, cell: Cell, compiler: bool, log: Log) -> Environment:
        name, fetcher, wheels = self._resolved(cell, log)
        version, interpreter = cell.stack.python, str(fetcher.target.interpreter)
        folder = cache_folder(ENVIRONMENTS) / name
        python = str(folder / PYTHON)
        with lock(name):
            if isinstance(self.find(name, None), Environment):
                log.write(f"==> environment {name} is up to date\n")
            else:
                for wait in [fetcher.fetch(layer, pins, wheels.index) for layer, pins in wheels.layers.items()]:
                    wait()
                log.step("making the environment")
                _remove(folder)
                try:
                    self._uv(log, "venv", "--python", interpreter, str(folder))
                except UvError as error:
                    raise HostError(f"Could not make an environment: {error.summary}.", "Check the disk.") from error
                wheelhouse = Wheelhouse(Target.on_host(version, python), self.offline, log)
                wheelhouse.install(wheels.pins, wheels.index, "--compile-bytecode")
                (folder / "complete").write_text(_packages(folder))
        environment = Environment(name, python, packages=wheels.versions)
        self.require_prerequisites(environment, cell, next(folder.glob("lib/python*/site-packages"), None))
        return environment

    def find(self, environment_id: str, image: str | None) -> Environment | str:
        folder = cache_folder(ENVIRONMENTS) / Path(environment_id).name
        if not (folder / "complete").is_file() or not (folder / PYTHON).exists():
            return f"its environment {environment_id} is gone"
        if (folder / "complete").read_text() != _packages(folder):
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
