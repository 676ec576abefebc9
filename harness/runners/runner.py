"""What every runner offers, and the folder that it hands to the workload."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Protocol

from harness.builds.space import Need
from harness.domain.cell import FROM_BASE, BaseImage, Cell, Pinned
from harness.domain.execution import Execution, Log
from harness.domain.host import Card
from harness.domain.progress import Progress
from harness.domain.result import Benchmark, Check
from harness.vendors import VENDORS

GRACE_SECONDS = 10  # for the workload to stop a hang itself, and to say where it was
WORKLOAD_ENV = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "PYTHONSAFEPATH": ""}
COMMAND = ("-m", "workload", "job.json")


@dataclass(frozen=True)
class Environment:
    """A stack made ready."""

    id: str
    python: str
    image: str | None = None
    packages: Mapping[str, str] = field(default_factory=dict)  # each wheel's version
    base: BaseImage | None = None
    recipe: str | None = None  # its tag in a registry
    pull: str | None = None  # where it came from, by digest
    dockerfile: str | None = None  # then, the one that it was built from


@dataclass(frozen=True)
class Footprint:
    """What a cell's environment is made of, and the disk that it has yet to take."""

    parts: Sequence[str] = ()  # images or folders, each on top of those before it
    wheels: Sequence[str] = ()
    needs: Sequence[Need] = ()
    dockerfile: str | None = None  # known before the build, so that a failed one has it too


@dataclass(frozen=True)
class Judged:
    """What a benchmark-only process takes over from the one that ran the checks."""

    checks: Sequence[Check]  # they tell which fast paths are sound
    benchmarks: Sequence[Benchmark]

    @property
    def as_job(self) -> dict[str, object]:
        rounds = [len(one.seconds[0]) for one in self.benchmarks if one.name.startswith("train")]
        return {
            "timed_in": self.benchmarks[0].dtype,
            "earlier": [check.model_dump() for check in self.checks],
            "train_rounds": min(rounds, default=0),
        }


@dataclass(frozen=True)
class Launch:
    cell: Cell
    cards: Sequence[Card]  # none: only what needs no device
    profile: str | None  # None: no model runs
    weights: Path | None
    soak_seconds: float = 0
    only_time: Judged | None = None
    tuning: Mapping[str, str] | None = None  # an earlier run's inherited variables, in place of today's

    @property
    def seconds(self) -> float:
        """The time limit for all of it."""
        return self.cell.settings.timeout + self.soak_seconds

    @property
    def checks(self) -> dict[str, Path]:
        """The user's files by their paths inside: a package each, so that two may share a name."""
        return {f"checks_{index}/{path.name}": path for index, path in enumerate(self.cell.settings.checks)}

    def files(self, weights_path: str | None, env: Mapping[str, str]) -> dict[str, bytes]:
        """The workload, the user's checks and the job file. `env` is what the process will see."""
        settings, stack = self.cell.settings, self.cell.stack
        checks = {name: path.read_bytes() for name, path in self.checks.items()}
        job: dict[str, object] = {
            "declared": {name: "" if value == FROM_BASE else value for name, value in stack.versions.items()},
            "timeout_seconds": settings.timeout,
            "soak_seconds": self.soak_seconds,
            "profile": self.profile,
            "weights": weights_path,
            "dtype": settings.dtype,
            "compile": settings.compile,
            "checks": list(checks),
        }
        job |= self.only_time.as_job if self.only_time else {}
        if self.cards:
            vendor = VENDORS[self.cards[0].vendor]
            job |= {"backend": vendor.toolkit, "cards": [vendor.witness(card, env) for card in self.cards]}
        packages = {f"checks_{index}/__init__.py": b"" for index in range(len(checks))}
        return {**workload_files(), **packages, **checks, "job.json": json.dumps(job).encode()}


@dataclass(frozen=True)
class Share:
    """A file or folder of the host's that a program may use."""

    name: str
    path: Path
    writable: bool = False


@dataclass(frozen=True)
class Program:
    """Work for the user in a cell's environment, as against its checks."""

    cell: Cell
    cards: Sequence[Card]
    command: Sequence[str]
    shares: Sequence[Share]  # it starts in the first
    progress: Progress


class Process(Protocol):
    def send(self, data: bytes) -> None: ...

    def output(self) -> Iterator[bytes]:
        """Both streams, until it ends."""

    def wait(self) -> int: ...


class Runner(Protocol):
    name: str

    def accept(self, cell: Cell, log: Log) -> Cell:
        """The cell as it will run, with a default Python replaced by the one at hand. Raises if it cannot run here."""

    def pin(self, cell: Cell, afresh: bool, log: Log) -> Pinned:
        """What a build would be made of. `afresh`: of the newest releases, not of those chosen before."""

    def footprint(self, cell: Cell, compiler: bool, log: Log) -> Footprint: ...

    def drop(self, part: str) -> None:
        """Unless it is in use."""

    def prepare(self, cell: Cell, compiler: bool, log: Log) -> Environment: ...

    def execute(self, environment: Environment, launch: Launch, log: Log) -> Execution: ...

    def pace(self, environment: Environment) -> tuple[str, float]:
        """The witness of the machine that it runs on: its method and its rate."""

    def find(self, environment_id: str, image: str | None) -> Environment | str:
        """The environment that a result names, exactly as it was, or what has become of it."""

    def place(self, share: Share) -> str:
        """Its path as a program sees it."""

    def start(self, environment: Environment, program: Program) -> AbstractContextManager[Process]:
        """Without a network where the runner can see to that. It ends with the context."""

    def interact(self, environment: Environment, program: Program) -> int:
        """On our own terminal or pipes. Its exit code."""


@cache
def workload_files() -> dict[str, bytes]:
    package = Path(__file__).resolve().parent.parent
    paths = sorted(path for path in (package / "workload").rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def workload_hash() -> str:
    content = hashlib.sha256()
    for name, data in workload_files().items():
        content.update(f"{name}\0{len(data)}\0".encode() + data)
    return content.hexdigest()[:16]
