"""Run programs on this host: the base class of such runners, and child processes that end with gpumatrix."""

import codecs
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from harness.envs import reaper
from harness.envs.binaries import Site
from harness.envs.cache import SCRATCH, cache_folder
from harness.envs.prerequisites import NO_EAGER_TRITON, for_compiling, missing_on_host, required
from harness.envs.runner import COMMAND, GRACE_SECONDS, WORKLOAD_ENV, Environment, Launch, Process, Program, Runner
from harness.model.card import Card
from harness.model.cell import Cell
from harness.model.errors import HostError
from harness.model.files import open_plain
from harness.model.progress import EVENTS_LIMIT_BYTES, Execution, Log
from harness.model.threads import on_stop
from harness.vendors import VENDORS
from harness.vendors.cards import refuse_closed_files, refuse_unusable
from harness.vendors.wheels import any_vendors
from harness.workload.manifest import SWEEP_SEED

# These would change a cell's answer without showing in its result, so it does not inherit them from the shell.
RESULT_VARIABLES = ("TORCH", "PYTORCH_", "TF_XLA", "TF_FORCE", "XLA_", SWEEP_SEED)
# These suit a process to its machine, so it inherits them. They change its speed, so its result records them.
SPEED_VARIABLES = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "ATEN_", "MALLOC_")
NOT_RUNNABLE = 126  # exit codes, as a shell has them
NOT_FOUND = 127
NEW_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # what start_new_session does, on Windows


@dataclass(frozen=True)
class Command:
    """A process to start on this host."""

    words: Sequence[str]
    env: Mapping[str, str]
    folder: Path


class LocalRunner(Runner):
    """Runs `Environment.python` on this host, as the user and without a sandbox."""

    def inherited(self) -> dict[str, str]:
        """Return the variables that this runner's processes start from."""
        env = dict(os.environ)
        if env.get("PYTHONPATH"):  # the workload runs in another folder
            env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in env["PYTHONPATH"].split(os.pathsep))
        return env

    def variables_for(self, environment: Environment) -> dict[str, str]:
        """Return the inherited variables, with those that lead to the environment."""
        env = self.inherited()
        return env | {"PATH": os.pathsep.join([str(Path(environment.python).parent), env.get("PATH", os.defpath)])}

    def require_prerequisites(
        self, environment: Environment, cell: Cell, site: Path | None, packages: Sequence[str] | None = None
    ) -> None:
        """Raise if this host lacks a library or compiler that the packages in `site` need."""
        python = cell.stack.python
        needs = required(Site(site, platform.machine(), runs_here=True), python, packages) if site else []
        if cell.settings.compile:
            needs += for_compiling(python)
        env = {**self.variables_for(environment), **cell.settings.env}
        if not cell.settings.env.get(NO_EAGER_TRITON):  # like all of torch's variables, it is not inherited
            env.pop(NO_EAGER_TRITON, None)
        if error := missing_on_host(needs, environment.python, env):
            raise error

    def check(self, environment: Environment, launch: Launch, log: Log) -> Execution:
        env = self.variables_for(environment)
        if launch.tuning is not None:
            env = {name: env[name] for name in env.keys() - speed_variables(env)} | speed_variables(launch.tuning)
        self._require_unchanged(environment)
        execution = execute_locally(environment.python, env, launch, log)
        self._require_unchanged(environment)
        return execution

    def _require_unchanged(self, environment: Environment) -> None:
        """Raise if another program has changed the environment, since a result must name the packages that ran."""
        if isinstance(change := self.find(environment.id, None), str):
            raise changed_meanwhile(change)

    def _variables(self, environment: Environment, program: Program) -> dict[str, str]:
        return cell_variables(self.variables_for(environment), program.cell, program.cards, Log(program.progress))

    def start(self, environment: Environment, program: Program) -> AbstractContextManager[Process]:
        env = self._variables(environment, program) | WORKLOAD_ENV
        return start_piped(Command(program.command, env, program.shared_paths[0].path))

    def interact(self, environment: Environment, program: Program) -> int:
        env = self._variables(environment, program)
        return run_attached(Command(program.command, env, program.shared_paths[0].path))


@contextmanager
def start_piped(command: Command) -> Iterator[Process]:
    """Start a command on pipes. It ends with the context."""
    with ProcessGuard() as guard:
        # In a group of its own, so that Ctrl-C reaches only us, and we can ask it to save.
        process = guard.start(
            command.words,
            cwd=command.folder,
            env=command.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            creationflags=NEW_GROUP,
        )
        yield LocalProcess(process)


def run_attached(command: Command) -> int:
    """Run a command on this process's own terminal or pipes, and return its exit code."""
    name, *arguments = command.words
    found = shutil.which(name, path=command.env["PATH"]) or name  # Windows would search our own PATH

    def pass_on(number: int) -> None:
        # A terminal has already sent Ctrl-C to the program, and on Windows nothing else can send it.
        if number != signal.SIGINT or not (sys.platform == "win32" or sys.stdin.isatty()):
            process.send_signal(number)

    with ProcessGuard() as guard:
        try:
            process = guard.start([found, *arguments], cwd=command.folder, env=command.env)
        except OSError as error:
            print(f"{name}: {error.strerror}", file=sys.stderr)
            return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
        with forwarding_signals(pass_on):
            process.wait()
        guard.release()  # what it left running on purpose is the user's
    return exit_code(process)


def changed_meanwhile(change: str) -> HostError:
    return HostError(
        f"The cell was disturbed while it ran, so it has no verdict: {change}.",
        "Run it again, and see that no pip, no check of yours and no other run's --prune changes its packages.",
    )


def speed_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return those of the variables that change a process's speed."""
    pattern = any_vendors(lambda wheels: wheels.speed_variables, *SPEED_VARIABLES)
    return {name: value for name, value in sorted(variables.items()) if re.match(pattern, name)}


def refuse_settings(runner: str, cell: Cell, *names: str) -> None:
    """Raise if the cell uses one of these settings, which the runner cannot honour."""
    used = " and ".join(f"`{name}`" for name in names if getattr(cell.settings, name))
    if used:
        raise HostError(
            f"The {runner} runner cannot honour {used}: it builds no image.",
            f"Use --runner docker or apptainer on a machine that has one, or remove {used} from this cell.",
        )


def cell_variables(inherited: Mapping[str, str], cell: Cell, cards: Sequence[Card], log: Log) -> dict[str, str]:
    """Return the variables of a cell's process: the inherited ones, the cell's own, and the choice of cards."""
    own = cell.settings.env
    selection: Mapping[str, str | None] = {}
    if cards:
        refuse_unusable(cards)
        refuse_closed_files(cards[0].vendor, cards)
        selection = VENDORS[cards[0].vendor].cards.select(cards, own, cell.stack.torch)
    withheld = any_vendors(lambda wheels: wheels.result_variables, *RESULT_VARIABLES)
    unrecorded = sorted(name for name in inherited if re.match(withheld, name) and name not in (*own, "TORCH_HOME"))
    if unrecorded:
        log.remark(f"Not passed on: {', '.join(unrecorded)}. Set them under `env`, so that the result records them.")
    merged = {**inherited, **dict.fromkeys(unrecorded), **own, **selection}
    return {name: value for name, value in merged.items() if value is not None}


def runnable_folder() -> Path | None:
    """Return a folder from which compiled kernels can be loaded, or None if the usual temporary one will do."""
    is_noexec = sys.platform == "linux" and os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC
    return cache_folder(SCRATCH) if is_noexec else None


@contextmanager
def workload_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gpumatrix-", dir=runnable_folder(), ignore_cleanup_errors=True) as name:
        yield Path(name)


def execute_locally(python: str, inherited: Mapping[str, str], launch: Launch, log: Log) -> Execution:
    """Run the workload in a temporary folder, with this interpreter."""
    env = cell_variables(inherited, launch.cell, launch.cards, log) | WORKLOAD_ENV
    with workload_folder() as folder:
        # The home folder may be read-only, and what an earlier run compiled could hide a broken compiler.
        env.setdefault("TRITON_CACHE_DIR", str(folder / "triton-cache"))
        files = launch.files(str(launch.weights) if launch.weights else None, env)
        return run_workload(Command([python, *COMMAND], env, folder), folder, files, launch, log)


def run_workload(command: Command, folder: Path, files: Mapping[str, bytes], launch: Launch, log: Log) -> Execution:
    """Put the workload's files in a folder, run the command that starts it there, and read its events."""
    for relative, content in files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_bytes(content)
    start = time.monotonic()
    code = run_logged(command.words, log, launch.seconds + GRACE_SECONDS, cwd=command.folder, env=command.env)
    events = b""
    with suppress(OSError), open_plain(folder / "events.jsonl") as file:
        events = file.read(EVENTS_LIMIT_BYTES)
    return Execution(code, time.monotonic() - start >= launch.seconds, events.decode(errors="replace"))


@dataclass(frozen=True)
class LocalProcess:
    process: subprocess.Popen[bytes]

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # it has ended
            assert self.process.stdin
            self.process.stdin.write(data)

    def output(self) -> Iterator[bytes]:
        assert self.process.stdout
        return iter(partial(self.process.stdout.read, 65536), b"")

    def wait(self) -> int:
        self.process.wait()
        return exit_code(self.process)


class ProcessGuard:
    """Ends one process and its descendants with the context, even if gpumatrix is killed.

    A separate reaper process does the killing. It starts first, so that no moment goes unwatched.
    """

    def __init__(self) -> None:
        self.mark = f"GPUMATRIX_GUARD_{uuid.uuid4().hex}"  # a name of its own, so that guards can nest
        self.process: subprocess.Popen[bytes] | None = None
        self.reaper = subprocess.Popen(
            [sys.executable, "-IS", reaper.__file__, self.mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of a signal to our whole group
            creationflags=NEW_GROUP,
        )

    def start(self, command: Sequence[str], env: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
        self.process = subprocess.Popen(command, env={**env, self.mark: "1"}, **options)
        self._tell(f"{self.process.pid}\n")
        return self.process

    def release(self) -> None:
        """Let the process's descendants outlive the context."""
        self._tell("released\n")

    def end(self) -> None:
        """Kill the process and its descendants. Any thread may call this, and more than once."""
        assert self.reaper.stdin
        if sys.platform == "win32" and self.process and self.process.poll() is not None:
            self.release()  # its id may be another process's by now
        self.reaper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.reaper.wait(GRACE_SECONDS)
        if self.process:
            self.process.kill()  # in case the reaper itself was killed
            with suppress(subprocess.TimeoutExpired):  # stuck inside a driver, a process cannot die
                self.process.wait(GRACE_SECONDS)

    def _tell(self, line: str) -> None:
        assert self.reaper.stdin
        with suppress(OSError, ValueError):
            self.reaper.stdin.write(line.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def run_logged(command: Sequence[str], log: Log, limit: float, cwd: Path, env: Mapping[str, str]) -> int:
    """Run a command for at most `limit` seconds, and return its exit code. Whatever it started ends with it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def forward() -> None:
        assert process.stdout
        with process.stdout:
            write_decoded(LocalProcess(process).output(), log)

    reader = threading.Thread(target=forward, daemon=True)
    try:
        with ProcessGuard() as guard:
            process = guard.start(command, cwd=cwd, env=env, bufsize=0, start_new_session=True, **pipes)
            reader.start()
            with on_stop(guard.end), suppress(subprocess.TimeoutExpired):
                process.wait(limit)
    finally:
        if reader.is_alive():
            reader.join(GRACE_SECONDS)
    return exit_code(process)


def write_decoded(chunks: Iterable[bytes], log: Log) -> None:
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        log.write(text)


def exit_code(process: subprocess.Popen[bytes]) -> int:
    """Return the exit code as a shell would give it. A process that is still there counts as killed."""
    code = -9 if process.returncode is None else process.returncode
    return 128 - code if code < 0 else code


@contextmanager
def forwarding_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Pass Ctrl-C, SIGTERM and SIGHUP to `handle`, while another process should be the one to answer them."""
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    earlier = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    for number in earlier:
        signal.signal(number, lambda received, _frame: handle(received))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def owner() -> tuple[int, int]:
    """Return the user and group that should own a program's files: under sudo, those of the user behind it."""
    if sys.platform == "win32":  # Docker Desktop gives files to the user whatever the ids
        return 1000, 1000
    if os.getuid() == 0 and os.environ.get("SUDO_UID", "").isdigit() and os.environ.get("SUDO_GID", "").isdigit():
        return int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
    return os.getuid(), os.getgid()


def chown_to_user(folder: Path) -> None:
    """Give the user what root has made in a folder of ours, if gpumatrix runs under sudo."""
    if sys.platform != "win32" and owner()[0] != os.getuid():
        for path in (folder, *folder.rglob("*")):
            with suppress(OSError):
                if path.lstat().st_uid == 0:
                    os.lchown(path, *owner())
