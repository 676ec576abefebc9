"""The job file that the host hands in."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    declared: dict[str, str]  # python, torch and the toolkit's versions
    timeout_seconds: float
    backend: str | None = None  # None: run only what needs no device
    device_name: str | None = None
    device_uuid: str | None = None
    device_architecture: str | None = None
    profile: str = "quick"
    weights: str | None = None  # the folder of the published weights; None: seeded
    dtype: str | None = None
    compile: bool = False
    checks: tuple[str, ...] = ()  # the user's pytest files, relative to the job file

    @classmethod
    def read(cls, path: Path) -> Job:
        return cls(**json.loads(path.read_text(encoding="utf-8")))
