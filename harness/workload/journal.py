"""events.jsonl: what the host reads, and what lets a new worker go on where a crashed one stopped."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESTART = 75  # a worker's exit code when the next check needs a new process


@dataclass(frozen=True)
class Journal:
    path: Path

    def write(self, event: str, **fields: object) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **fields}, allow_nan=False) + "\n")

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def read(self, start: int = 0) -> list[dict[str, Any]]:
        """The events from that byte on."""
        events = []
        for line in self.path.read_bytes()[start:].splitlines() if self.path.exists() else []:
            with suppress(ValueError):  # cut short by a crash
                events.append(json.loads(line))
        return events

    def find(self, event: str, **fields: object) -> list[dict[str, Any]]:
        wanted = {"event": event, **fields}.items()
        return [found for found in self.read() if all(found.get(name) == value for name, value in wanted)]
