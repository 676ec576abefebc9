"""The folder that a runner hands to the workload: its code, the user's checks and the job file."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from harness.domain.cell import FROM_BASE, NO_TORCH, Cell
from harness.domain.host import Card
from harness.domain.result import Benchmark, Check
from harness.runners.own_modules import own_modules
from harness.vendors import VENDORS

GRACE_SECONDS = 10  # for the workload to stop a hang itself, and to say where it was
WORKLOAD_ENV = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "PYTHONSAFEPATH": ""}
COMMAND = ("-m", "workload", "job.json")


@dataclass(frozen=True)
class Judged:
    """What a benchmark-only process takes over from the one that ran the checks."""

    checks: Sequence[Check]  # they tell which fast paths are sound
    benchmarks: Sequence[Benchmark]

    @property
    def as_job(self) -> dict[str, object]:
        rounds = [len(one.seconds[0]) for one in self.benchmarks if one.name in ("train", "train-alone")]
        return {
            "timed_in": self.benchmarks[0].dtype,
            "earlier": [check.model_dump() for check in self.checks],
            "train_rounds": min(rounds, default=0),
            "own_benchmarks": [one.name for one in self.benchmarks if one.is_own],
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

    @cached_property
    def own_files(self) -> dict[str, bytes]:
        """Read once, so that their hash is that of what ran."""
        return {name: path.read_bytes() for name, path in self.checks.items()}

    @property
    def may_time(self) -> bool:
        """Without torch only the user's files can, by asking for pytest-benchmark's fixture."""
        has_torch = self.cell.stack.torch != NO_TORCH
        return bool(self.cards) and (has_torch or any(b"benchmark" in data for data in self.own_files.values()))

    @property
    def checks_hash(self) -> str | None:
        """A checkout on Windows has the same checks with other line ends."""
        modules = own_modules(self.own_files.values(), self.cell.settings.env.get("PYTHONPATH", ""))
        files = {name: data.replace(b"\r\n", b"\n") for name, data in (self.own_files | modules).items()}
        return _hash(files) if files else None

    def files(self, weights_path: str | None, env: Mapping[str, str]) -> dict[str, bytes]:
        """The workload, the user's checks and the job file. `env` is what the process will see."""
        settings, stack, checks = self.cell.settings, self.cell.stack, self.own_files
        job: dict[str, object] = {
            "declared": {name: "" if value == FROM_BASE else value for name, value in stack.versions.items()},
            "timeout_seconds": settings.timeout,
            "soak_seconds": self.soak_seconds,
            "profile": self.profile,
            "weights": weights_path,
            "dtype": settings.dtype,
            "compile": settings.compile,
            "checks": list(checks),
            "packages": settings.packages,
            "device_toolkit": VENDORS[self.cell.device.vendor].toolkit,
        }
        job |= self.only_time.as_job if self.only_time else {}
        if self.cards:
            vendor = VENDORS[self.cards[0].vendor]
            job |= {"backend": vendor.toolkit, "cards": [vendor.witness(card, env) for card in self.cards]}
        packages = {f"checks_{index}/__init__.py": b"" for index in range(len(checks))}
        return {**workload_files(), **packages, **checks, "job.json": json.dumps(job).encode()}


@cache
def workload_files() -> dict[str, bytes]:
    package = Path(__file__).resolve().parent.parent
    paths = sorted(path for path in (package / "workload").rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def workload_files_hash() -> str:
    """Names a stored copy of the files. Results hold the declared versions instead."""
    return _hash(workload_files())


def _hash(files: Mapping[str, bytes]) -> str:
    content = hashlib.sha256()
    for name, data in files.items():
        content.update(f"{name}\0{len(data)}\0".encode() + data)
    return content.hexdigest()[:16]
