"""How much disk wheels take, before they are downloaded and after."""

import re
import shutil
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from harness.builds.cache import WHEELS, cache_folder, lock
from harness.builds.wheels import Pins, Wheelhouse

UNPACKED = 1.8  # over the download, for the wheels of torch 2.8.0 with CUDA 12.8
# Unpacked bytes where the index gives no size, as PyTorch's does not. On the low side, since they can refuse a build.
TYPICAL = {
    r"torch .*rocm": 4e9,
    r"torch .*cpu": 0.6e9,
    r"torch ": 1e9,
    r"nvidia-(cudnn|cublas)": 0.6e9,
    r"nvidia-(cusparse|cusolver|cufft|curand|nccl)|[\w-]*triton": 0.2e9,
}


@dataclass(frozen=True)
class Need:
    """Room that a build has yet to take. Cells that share a thing name it alike."""

    name: str
    folder: Path
    size_bytes: float
    passing_bytes: float = 0  # besides, while it is being made


def names_of(pins: Pins) -> list[str]:
    """Such as `torch 2.8.0`."""
    return [pin.split()[0].replace("===", " ") for pin in pins.values()]


def cached() -> dict[str, list[Path]]:
    """Each unpacked wheel's folders in uv's cache. One name may have several, for several Pythons."""
    found: dict[str, list[Path]] = {}
    for path in cache_folder(WHEELS).glob("archive-v*/*/*.dist-info"):
        name, _, version = path.stem.rpartition("-")
        found.setdefault(f"{canonicalize_name(name)} {version}", []).append(path)
    return found


def wheel_needs(wheelhouse: Wheelhouse, pins: Pins, index: str | None) -> tuple[float, list[Need]]:
    """Their unpacked size, and the room that the cache lacks for them."""
    at_hand, names = cached(), names_of(pins)
    missing = {package: pin for (package, pin), name in zip(pins.items(), names, strict=True) if name not in at_hand}
    listed = tomllib.loads(wheelhouse.files(missing, index) if missing else "").get("packages", [])
    files = {package["name"]: package.get("wheels", [{}])[0] for package in listed}
    needs = [
        Need(name, cache_folder(WHEELS), _expected(name, files.get(name.split()[0]))) for name in names_of(missing)
    ]
    return sum(need.size_bytes for need in needs) + sum(
        _held(at_hand[name][0]) for name in names if name in at_hand
    ), needs


def _held(dist_info: Path) -> int:
    record = dist_info / "RECORD"
    return sum(map(int, re.findall(r"(?m),(\d+)\s*$", record.read_text(errors="replace") if record.is_file() else "")))


def _expected(name: str, file: dict[str, Any] | None) -> float:
    if file is None:  # its download will say what is wrong
        return 0
    address = urlsplit(file.get("url", ""))
    path = Path(url2pathname(address.path) if address.scheme == "file" else file.get("path", ""))
    if size := file.get("size") or (path.is_file() and path.stat().st_size):
        return UNPACKED * int(size)
    return next((size for pattern, size in TYPICAL.items() if re.match(pattern, name)), 0)


def drop_wheels(names: Collection[str]) -> None:
    """uv downloads again whatever has gone from its cache. Its own `cache clean` cannot keep a version."""
    with lock("downloads"):
        for path in (path for name, paths in cached().items() if name in names for path in paths):
            gone = path.parent.rename(path.parent.with_name(f"{path.parent.name}.gone"))  # never half there
            shutil.rmtree(gone)
