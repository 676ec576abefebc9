"""The files on both sides: results to find, and a site to write. A stamp tells whether one has changed."""

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from harness.domain.errors import HostError, InputError
from harness.report.site.overview import WHOLE_TABLE
from harness.report.site.templates import SIGNATURE

OUR_FOLDERS = ("cells", "logs", "badges/cells", "badges/devices")


def stamp(path: str | Path) -> str:
    try:
        found = os.stat(path)  # noqa: PTH116 (a Path for each of 20,000 files takes longer than the call)
    except OSError:
        return ""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    def refuse(error: OSError) -> None:
        raise HostError(f"Cannot read {error.filename}: {error.strerror}.", "Check its permissions.")

    for place, _, names in os.walk(folder, onerror=refuse):
        yield place, names


def result_files(folder: Path) -> dict[str, str]:
    """Each with the stamps of itself and its log. From an output folder, a folder of those, or one of plain files."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.", "Give the --out folder of a `run` or a `build`.")
    folder = (folder / "results" if (folder / "results").is_dir() else folder).absolute()
    places = dict(_walk(folder))
    inner = [place for place in places if "results" in Path(place).relative_to(folder).parts]
    paths = [
        f"{place}{os.sep}{name}"
        for place in (inner if inner and folder.name != "results" else places)
        for name in places[place]
        if name.endswith(".json")
    ]
    return {path: f"{stamp(path)} {stamp(path.removesuffix('json') + 'log')}" for path in paths}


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


def remove_others(out: Path, kept: Collection[str]) -> None:
    """The pages of results that have gone. A file that is not ours stays."""
    names = [WHOLE_TABLE]
    for folder in OUR_FOLDERS:
        with suppress(OSError):
            names += [f"{folder}/{name}" for name in os.listdir(out / folder)]  # noqa: PTH208
    for name in names:
        if name not in kept:
            with suppress(OSError):
                with (out / name).open("rb") as file:
                    is_ours = SIGNATURE.encode() in file.read(200)
                if is_ours:
                    (out / name).unlink()
