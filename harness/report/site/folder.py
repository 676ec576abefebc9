"""The files on both sides: results to find, and a site to write. A stamp tells whether one has changed."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.domain.errors import HostError, InputError
from harness.results.store import PUSHED

RESULT_NAME = re.compile(r"_\d{8}T\d{6}Z_")


def stamp(path: str | Path) -> str:
    try:
        found = os.stat(path)  # noqa: PTH116 (a Path for each of 20,000 files takes longer than the call)
    except OSError:
        return ""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    def refuse(error: OSError) -> None:
        raise HostError(f"Cannot read {error.filename}: {error.strerror}.", "Check its permissions.")

    seen = set[str]()
    for place, inner, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            inner.clear()
        else:
            seen.add(real)
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            yield place, names


def result_files(folder: Path) -> dict[str, str]:
    """All JSON in any `results` below, and elsewhere what is named so. Each has its files' stamps."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.", "Give the --out folder of a `run` or a `build`.")
    folder = folder.absolute()
    places = dict(_walk(folder))
    inner = {place for place in places if "results" in (folder.name, *Path(place).relative_to(folder).parts)}
    paths = [
        f"{place}{os.sep}{name}"
        for place, names in places.items()
        for name in names
        if name.endswith(".json") and (place in inner or not inner or RESULT_NAME.search(name))
    ]
    pushed = {f"{place}{os.sep}{name}" for place, names in places.items() for name in names if name.endswith(PUSHED)}

    def stamps(stem: str) -> str:
        return " ".join(stamp(stem + end) for end in (".json", ".log", PUSHED)[: 2 + (stem + PUSHED in pushed)])

    return {path: stamps(path.removesuffix(".json")) for path in paths}


def put(path: Path, text: str) -> str:
    """Whole or not at all, and untouched if it is already so. Returns its stamp."""
    content, part = text.encode(errors="replace"), path.with_name(f".{uuid.uuid4().hex}.part")
    with suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return stamp(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        part.write_bytes(content)
        part.replace(path)
    except OSError as error:
        raise HostError(f"Cannot write {path}: {error.strerror}.", "Free some space, or use another --out.") from error
    finally:
        with suppress(OSError):
            part.unlink()
    return stamp(path)
