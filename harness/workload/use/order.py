"""What the host asks for, and the channel back: events on standard output, and "stop" on standard input."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MARK = "\x1e"  # starts an event's line, since libraries print to standard output too
STOP = threading.Event()


class Refusal(Exception):
    """`blame` is "input", "stack" or "host"."""

    def __init__(self, blame: str, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fields = {"blame": blame, "cause": cause, "fix": fix}


@dataclass(frozen=True)
class Order:
    task: str  # "train" or "generate"
    settings: dict[str, Any]  # the command's flags; None where the default is ours to choose
    backend: str
    cards: list[dict[str, str | None]]  # how to recognise each
    verified_on: list[str]  # their names when the cell passed; empty if it has not
    precision: str
    compile: bool
    graph: bool  # the check of that name passed in this precision
    broken_kernels: list[str]  # of attention, in this precision
    model: dict[str, str]  # a Hugging Face folder's files by name; empty for `tiny`
    paths: dict[str, str] = field(default_factory=dict)  # train: "text", "tokens" and "save_to"
    record: dict[str, Any] = field(default_factory=dict)  # train: what to keep beside the model

    @classmethod
    def read(cls, path: Path) -> Order:
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    @property
    def is_pretrained(self) -> bool:
        return not self.record["from_scratch"]

    @property
    def model_files(self) -> dict[str, Path]:
        return {name: Path(path) for name, path in self.model.items()}


def tell(event: str, **fields: object) -> None:
    print(f"\n{MARK}{json.dumps({'event': event, **fields})}", flush=True)


def _next_input() -> bytes:
    if sys.platform == "win32":  # there a pending read would block the loading of libraries
        import _winapi
        import msvcrt

        while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0]:
            time.sleep(0.2)
    return os.read(0, 100)


def listen() -> None:
    """When the input ends, the host has died. Going on would race with the run that resumes."""

    def watch() -> None:
        with suppress(OSError):
            while _next_input():
                STOP.set()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
