"""What the venv and current runners do alike: each only says which variables its processes inherit."""

import os
import platform
import shutil
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.builds.linking import Site
from harness.builds.prerequisites import NO_EAGER_TRITON, for_compiling, lacking_here, required
from harness.domain.cell import Cell
from harness.domain.errors import HostError
from harness.domain.execution import Execution, Log
from harness.runners.launch import WORKLOAD_ENV, Launch
from harness.runners.local import cell_variables, execute_locally, exit_code, tuning
from harness.runners.runner import Environment, Process, Program, Share
from harness.runners.signals import forwarding
from harness.runners.tether import Tether
from harness.vendors import cpu
from harness.vendors.witness import METHOD, machine_rate

NOT_FOUND, NOT_RUNNABLE = 127, 126  # as a shell has them


@dataclass(frozen=True)
class LocalProcess:
    process: subprocess.Popen[bytes]

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # it has ended
            assert self.process.stdin
            self.process.stdin.write(data)

    def output(self) -> Iterator[bytes]:
        assert self.process.stdout
        while chunk := self.process.stdout.read(65536):
            yield chunk

    def wait(self) -> int:
        self.process.wait()
        return exit_code(self.process)


def disturbed(change: str) -> HostError:
    return HostError(
        f"The cell was disturbed, and so has no verdict: {change}.",
        "Run it again while nothing adds or removes packages there: no pip, no check of yours, no other run's --prune.",
    )


class OnHost(ABC):
    @abstractmethod
    def inherited(self) -> dict[str, str]: ...

    @abstractmethod
    def find(self, environment_id: str, image: str | None) -> Environment | str: ...

    def _with_path(self, environment: Environment) -> dict[str, str]:
        env = self.inherited()
        return env | {"PATH": os.pathsep.join([str(Path(environment.python).parent), env.get("PATH", os.defpath)])}

    def require_prerequisites(
        self, environment: Environment, cell: Cell, site: Path | None, packages: Sequence[str] | None = None
    ) -> None:
        """Raise if this host lacks a library or compiler that the packages in `site` need."""
        python = cell.stack.python
        needs = required(Site(site, platform.machine(), runs_here=True), python, packages) if site else []
        needs += for_compiling(python) if cell.settings.compile else []
        env = {**self._with_path(environment), **cell.settings.env}
        if not cell.settings.env.get(NO_EAGER_TRITON):  # like all of torch's variables, it is not inherited
            env.pop(NO_EAGER_TRITON, None)
        if error := lacking_here(needs, environment.python, env):
            raise error

    def execute(self, environment: Environment, launch: Launch, log: Log) -> Execution:
        env = self._with_path(environment)
        if launch.tuning is not None:
            env = {name: env[name] for name in env.keys() - tuning(env)} | tuning(launch.tuning)
        self._require_unchanged(environment)
        execution = execute_locally(environment.python, env, launch, log)
        self._require_unchanged(environment)
        return execution

    def _require_unchanged(self, environment: Environment) -> None:
        """Unlike an image it is open to other programs, and a result must name the packages that ran."""
        if isinstance(change := self.find(environment.id, None), str):
            raise disturbed(change)

    def processor(self, environment: Environment) -> str | None:
        return cpu.model_name()

    def pace(self, environment: Environment) -> tuple[str, float]:
        return METHOD, machine_rate()

    def place(self, share: Share) -> str:
        return str(share.path.absolute())

    def _variables(self, environment: Environment, program: Program) -> dict[str, str]:
        return cell_variables(self._with_path(environment), program.cell, program.cards, Log(program.progress))

    @contextmanager
    def start(self, environment: Environment, program: Program) -> Iterator[Process]:
        with Tether() as tether:
            # In a group of its own, so that Ctrl-C reaches only us, and we can ask it to save.
            process = tether.start(
                program.command,
                cwd=program.shares[0].path,
                env=self._variables(environment, program) | WORKLOAD_ENV,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            yield LocalProcess(process)

    def interact(self, environment: Environment, program: Program) -> int:
        env, (name, *arguments) = self._variables(environment, program), program.command
        found = shutil.which(name, path=env["PATH"]) or name  # Windows would search our own PATH

        def pass_on(number: int) -> None:
            # A terminal has sent Ctrl-C to both of us, and Windows has no other way to.
            if number != signal.SIGINT or not (sys.platform == "win32" or sys.stdin.isatty()):
                process.send_signal(number)

        with Tether() as tether:
            try:
                process = tether.start([found, *arguments], cwd=program.shares[0].path, env=env)
            except OSError as error:
                print(f"{name}: {error.strerror}", file=sys.stderr)
                return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
            with forwarding(pass_on):
                process.wait()
            tether.release()  # what it left running on purpose is the user's
        return exit_code(process)
