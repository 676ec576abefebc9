"""The job file that the host hands in."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    declared: dict[str, str]  # python, torch and the toolkit's versions
    timeout_seconds: float
    backend: str | None = None  # None: run only what needs no device
    cards: tuple[dict[str, str | None], ...] = ()  # how to recognise each: by uuid, architecture or name
    profile: str = "quick"
    weights: str | None = None  # the folder of the published weights; None: seeded
    dtype: str | None = None
    compile: bool = False
    checks: tuple[str, ...] = ()  # the user's pytest files, relative to the job file
    packages: tuple[str, ...] = ()  # the requirements that the user named
    device_toolkit: str = "cpu"  # the backend of the cell's device, also where it has no card
    soak_seconds: float = 0
    timed_in: str | None = None  # a precision: only run the benchmarks, in that
    earlier: tuple[dict[str, Any], ...] = ()  # then, the checks of the process that judged the cell
    train_rounds: int = 0  # and the rounds that it had time for
    own_benchmarks: tuple[str, ...] = ()  # and the names of the user's

    @classmethod
    def read(cls, path: Path) -> Job:
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    @property
    def has_torch(self) -> bool:
        return self.declared.get("torch") != "none"

    @property
    def check_seconds(self) -> float:
        """One check's share of the time limit, so that a hang leaves time for the others."""
        return self.timeout_seconds / 2

    @property
    def total_seconds(self) -> float:
        return self.timeout_seconds + self.soak_seconds
