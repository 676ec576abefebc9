"""The wheels that uv keeps unpacked in its cache. Environments are hard links to their files."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.builds.cache import WHEELS, cache_folder


def cached() -> dict[str, list[Path]]:
    """Each one's dist-info folders, by such as `torch 2.8.0`. One name may have several, for several Pythons."""
    found: dict[str, list[Path]] = {}
    for path in cache_folder(WHEELS).glob("archive-v*/*/*.dist-info"):
        name, _, version = path.stem.rpartition("-")
        found.setdefault(f"{canonicalize_name(name)} {version}", []).append(path)
    return found


def files_in(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Links too, but no bytecode, which any import may write."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield entry.path, entry.stat(follow_symlinks=False)
            elif entry.name != "__pycache__":
                yield from files_in(entry.path)


def folders_of(names: Collection[str]) -> list[Path]:
    return [path.parent for name, paths in cached().items() if name in names for path in paths]


def drop(folder: Path) -> None:
    """uv downloads again whatever has gone from its cache. Its own `cache clean` cannot keep a version."""
    for pointer in cache_folder(WHEELS).glob("wheels-v*/**/*.rev"):  # for a local wheel, uv would follow it regardless
        if folder.name.encode() in pointer.read_bytes():
            pointer.unlink()
    shutil.rmtree(folder.rename(folder.with_name(f"{folder.name}.gone")))  # never half there


def drop_edited(names: Collection[str]) -> None:
    """An edit in an environment goes through its link into the cache, and from there into each later build.

    Call it under the lock of the downloads. The environment keeps its files.
    """
    for folder in folders_of(names):
        unpacked_at = folder.stat().st_ctime_ns  # uv moves it here when it is whole
        if any(facts.st_mtime_ns > unpacked_at for _, facts in files_in(str(folder))):
            drop(folder)
