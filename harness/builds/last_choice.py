"""The torch that was last chosen for a CPU cell, kept for the commands that ask no index."""

from contextlib import suppress
from pathlib import Path

from harness.builds.cache import PINS, cache_folder, cache_root, digest
from harness.catalog.torch_builds import pythons_of, releases
from harness.domain.cell import Cell


def _file(cell: Cell) -> Path:
    """A catalog with a newer release starts afresh."""
    return cache_root() / PINS / f"cpu-torch-{digest(cell.stack.python, cell.settings.index, releases()[-1].versions)}"


def last_choice(cell: Cell) -> str | None:
    try:
        version = _file(cell).read_text(errors="replace")
    except OSError:
        return None
    return version if pythons_of(version) else None


def keep_choice(cell: Cell, version: str) -> None:
    with suppress(OSError):  # a cache that cannot be written is reported by the build
        cache_folder(PINS)
        _file(cell).write_text(version)
