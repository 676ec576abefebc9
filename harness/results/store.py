"""Result files: written once, atomically, under names that no other machine will choose."""

import json
import os
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from harness.domain.cell import IMAGE_NAME
from harness.domain.errors import HostError, InputError
from harness.domain.files import read_plain
from harness.domain.progress import Progress
from harness.domain.result import FORMAT, Result

PUSHED = ".pushed"
NEWER = "it is from a newer gpumatrix. Upgrade to read it."
LIMIT_BYTES = 32 << 20  # of a result, and of its log


@dataclass(frozen=True)
class Stored:
    result: Result
    path: Path

    def log(self) -> str:
        with suppress(OSError):
            return read_plain(self.path.with_suffix(".log"), LIMIT_BYTES).decode(errors="replace").replace("\r\n", "\n")
        return ""

    def pushed(self) -> str | None:
        """Where `push` has put its image. That is a file of its own, since a result is never rewritten."""
        with suppress(OSError, ValueError):
            text = read_plain(self.path.with_suffix(PUSHED), 500).decode("ascii").strip()
            return text if is_by_digest(text) else None
        return None

    def note_pushed(self, reference: str) -> None:
        write_atomically(self.path.with_suffix(PUSHED), f"{reference}\n")


def is_by_digest(reference: str) -> bool:
    return "@" in reference and bool(re.fullmatch(IMAGE_NAME, reference, re.ASCII)) and reference[0] != "-"


def results_folder(out: Path) -> Path:
    """Made now, so that a folder that cannot be written stops a run before its work and not after."""
    folder = out / "results"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HostError(f"Cannot make {folder}: {error.strerror}.", "Choose another folder with --out.") from error
    if not os.access(folder, os.W_OK):
        raise HostError(f"Cannot write to {folder}.", "Choose another folder with --out.")
    return folder


def write_atomically(path: Path, text: str) -> None:
    part = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with part.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    except OSError as error:
        raise HostError(f"Cannot write {path}: {error.strerror}.", "Free some space, or use another --out.") from error
    finally:
        part.unlink(missing_ok=True)


def save(folder: Path, result: Result, log: str) -> None:
    name = f"{result.id[:150]}_{result.time:%Y%m%dT%H%M%SZ}_{uuid.uuid4().hex[:8]}"
    if log:  # first, so that a result never lacks its log
        write_atomically(folder / f"{name}.log", log)
    write_atomically(folder / f"{name}.json", result.model_dump_json(indent=2) + "\n")


def load_given(out: Path) -> list[Stored]:
    """From a folder that the user names, which must hold some. A gate that passed over one could miss a failure."""
    skipped: list[str] = []
    stored = _load(out / "results" if (out / "results").is_dir() or out.name != "results" else out, skipped.append)
    if skipped:
        fix = "Upgrade gpumatrix." if skipped[0].endswith(NEWER) else "Restore the file, or remove it."
        raise InputError(skipped[0].replace("Skipped", "Cannot compare", 1), fix)
    if not stored:
        cause = f"{out} holds no results." if out.is_dir() else f"There is no folder {out}."
        raise InputError(cause, "Give the --out folder of a `run` or a `build`.")
    return stored


def load_all(out: Path, progress: Progress) -> list[Stored]:
    """Oldest first. A file that cannot be read is named and passed over."""
    return _load(out / "results", progress.say)


def cell_and_time(path: Path) -> tuple[str, str]:
    """As a result's name tells them."""
    cell, _, rest = path.name.partition("_")
    return cell, rest.partition("_")[0]


def unread_beside(out: Path, stored: Sequence[Stored]) -> dict[str, str]:
    """For each cell with a file that `load_all` passed over, the time of the newest."""
    return dict(sorted(map(cell_and_time, {*(out / "results").rglob("*.json")} - {item.path for item in stored})))


class Unreadable(Exception):
    """Its text says why."""


def read_result(path: Path) -> Result:
    try:
        data = json.loads(read_plain(path, LIMIT_BYTES, follow_links=True))
        if data["format"] > FORMAT:
            raise Unreadable(NEWER)
        result = Result.model_validate(data)
        result.model_dump_json()  # half a character passes validation, and cannot be written
        return result.model_copy(update={"time": result.time.astimezone(UTC)})
    except OSError as error:
        raise Unreadable(f"{error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RuntimeError, OverflowError):
        raise Unreadable("it is damaged, or not a result.") from None


def _load(folder: Path, say: Callable[[str], None]) -> list[Stored]:
    stored = []
    for path in sorted(folder.rglob("*.json")):
        try:
            stored.append(Stored(read_result(path), path))
        except Unreadable as why:
            say(f"Skipped {path}: {why}")
    return sorted(stored, key=lambda item: item.result.time)
