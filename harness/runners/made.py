"""A venv's folder: what we put there, and what has been done to it since, as by `exec -- pip install`."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from harness.builds.cache import ENVIRONMENTS, cache_root, digest
from harness.builds.unpacked import files_in

COMPLETE, LISTING = "complete", "files.json"
# The new files that alter a stack: libraries, programs, modules. Some packages keep their caches beside their code.
CODE = re.compile(r"\.(pyd|dll|exe|dylib|so[\d.]*)$|^bin/|site-packages/([^/]+\.(pyc?|pth)|[^/]+/__init__\.py)$")


def _packages(folder: Path) -> str:
    found = [*folder.glob("lib/python*/site-packages/*.dist-info"), *folder.glob("Lib/site-packages/*.dist-info")]
    return digest(sorted(path.name for path in found))


def _files(folder: Path) -> dict[str, list[int]]:
    """Times in whole seconds, which an archive of the cache keeps too."""
    start = len(str(folder)) + 1
    found = {
        path[start:].replace(os.sep, "/"): [facts.st_size, int(facts.st_mtime)] for path, facts in files_in(str(folder))
    }
    return {name: facts for name, facts in found.items() if name not in (COMPLETE, LISTING, ".lock")}


def seal(folder: Path) -> None:
    (folder / LISTING).write_text(json.dumps(_files(folder)))
    (folder / "sealing").write_text(_packages(folder))
    (folder / "sealing").replace(folder / COMPLETE)


def is_complete(folder: Path) -> bool:
    return (folder / COMPLETE).is_file()


def _differences(folder: Path) -> tuple[list[str], list[str]]:
    """The files that were altered or removed, and those that were added."""
    if (folder / COMPLETE).read_text(errors="replace") != _packages(folder):
        return ["its packages"], []
    with suppress(FileNotFoundError):  # an earlier release listed only the packages
        try:
            then, now = dict(json.loads((folder / LISTING).read_text())), _files(folder)
        except (ValueError, TypeError):
            return [LISTING], []
        return [name for name in then if now.get(name) != then[name]], [name for name in now if name not in then]
    return [], []


def is_altered(folder: Path) -> bool:
    """Whether a complete one is no longer the stack that it was made of."""
    altered, added = _differences(folder)
    return bool(altered) or any(map(CODE.search, added))


def holds_others_work(folder: Path) -> bool:
    return is_complete(folder) and any(_differences(folder))


def remove(folder: Path) -> None:
    with suppress(OSError):  # first, so that half an environment never counts as one
        (folder / COMPLETE).unlink()
    shutil.rmtree(folder, ignore_errors=True)


def places_for(name: str) -> Iterator[Path]:
    """Without end: a stack's first folder, and those that take over when one has been altered."""
    return (cache_root() / ENVIRONMENTS / (f"{name}-{number}" if number > 1 else name) for number in count(1))


def altered_ones(name: str) -> list[Path]:
    """The latest last."""
    folders = sorted((cache_root() / ENVIRONMENTS).glob(f"{name}*"), key=lambda one: (len(one.name), one.name))
    return [folder for folder in folders if is_complete(folder) and is_altered(folder)]
