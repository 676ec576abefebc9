"""Writing to a run's folder. Each file appears whole or not at all, and replaces only what we left there.

The record holds the digests, under "written". Each is recorded before its file is put in place, so a kill leaves no
file of ours unknown.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable

from .order import Refusal

CHECKPOINT, WEIGHTS, RECORD = "checkpoint.safetensors", "model.safetensors", "gpumatrix.json"
STAGING = ".gpumatrix.partial"
# The record's digest covers these. Keys that the user adds are carried along.
FIELDS = ("format", "model", "from_scratch", "files", "run", "made_by", "plan", "warnings", "step")


def left_alone(*names: str) -> str:
    if len(names) == 1:
        return f"{names[0]} is not as this run wrote it, so it was left as it is."
    return f"{', '.join(names)} are not as this run wrote them, so they were left as they are."


def refusal(*names: str) -> Refusal:
    if {CHECKPOINT, RECORD} & set(names):  # resuming needs them
        fix = "Undo the change, or give this folder as --model and another as --save-to."
    else:
        fix = f"Move {'it' if len(names) == 1 else 'them'} out of the folder and run this again"
        fix += ", or give another --save-to" + " and this folder as --model" * (WEIGHTS in names) + "."
    return Refusal("input", f"In --save-to, {left_alone(*names)}", fix)


class Written:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = self._read_record()  # as we last read or wrote it
        self.has_digests = isinstance(self.record.get("written"), dict)
        self.digests: dict[str, list[str]] = (
            self.record["written"] if self.has_digests else {RECORD: [_of_record(self.record)]}
        )
        self._known: dict[str, tuple[object, str]] = {}  # by name: the state of the file, and its digest

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def changed(self) -> list[str]:
        return [name for name in (CHECKPOINT, WEIGHTS, RECORD) if not self._is_ours(name)]

    def adopt(self, name: str) -> None:
        self.digests[name] = [self._digest(self.path / name)]

    def put(self, name: str, content: bytes) -> None:
        """For a file that is not there, or whose content is carried over."""
        with self._staged(name, lambda part: part.write_bytes(content)) as part:
            part.replace(self.path / name)

    def replace(self, name: str, fill: Callable[[Path], object]) -> None:
        with self._staged(name, fill) as part:
            self._require_ours(name)
            old = [self._digest(self.path / name)] if self.has(name) else []
            new = self._digest(part)
            self.digests[name] = [*old, new]
            self.set_record({key: self.record[key] for key in FIELDS})
            part.replace(self.path / name)
            self.digests[name] = [new]

    def set_record(self, ours: dict[str, Any]) -> None:
        self._require_ours(RECORD)
        self.digests[RECORD] = [_of_record(ours)]
        self.record = {**self._read_record(), **ours, "written": self.digests}
        self.put(RECORD, json.dumps(self.record, indent=2).encode() + b"\n")

    def _read_record(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / RECORD).read_bytes())) if self.has(RECORD) else {}
        except (ValueError, TypeError) as error:
            raise refusal(RECORD) from error

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            return not self.has(name)
        return (_of_record(self._read_record()) if name == RECORD else self._digest(path)) in self.digests.get(name, [])

    def _require_ours(self, name: str) -> None:
        if not self._is_ours(name):
            raise refusal(name)

    def _digest(self, path: Path) -> str:
        """A checkpoint has gigabytes, so it is read again only if it was touched."""
        stat = path.stat()
        state = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if self._known.get(path.name, (None,))[0] != state:
            content = hashlib.sha256()
            with path.open("rb") as file:
                for block in iter(lambda: file.read(1 << 20), b""):
                    content.update(block)
            self._known[path.name] = state, content.hexdigest()[:16]
        return self._known[path.name][1]

    @contextmanager
    def _staged(self, name: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        staging = self.path / STAGING / name  # the record is written while another file waits
        shutil.rmtree(staging, ignore_errors=True)  # what a kill left
        staging.mkdir(parents=True)
        try:
            fill(staging / name)
            (staging / name).chmod(staging.stat().st_mode & 0o666)  # safetensors ignores the umask
            with (staging / name).open("r+b") as file:
                os.fsync(file.fileno())
            yield staging / name
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                staging.parent.rmdir()


def _of_record(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([record.get(key) for key in FIELDS], sort_keys=True).encode()).hexdigest()[:16]
