"""How much disk wheels take, before they are downloaded and after."""

import re
import tomllib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from harness.builds.cache import WHEELS, cache_folder, lock
from harness.builds.unpacked import cached, drop, folders_of
from harness.builds.wheelhouse import Pins, Wheelhouse, names_of

UNPACKED = 1.8  # over the download, for the wheels of torch 2.8.0 with CUDA 12.8
UNPACKED_ROCM = 3  # its code for a dozen targets compresses better
# Unpacked bytes where the index gives no size, as PyTorch's does not. On the low side, since they can refuse a build.
TYPICAL = {
    r"torch .*rocm5": 7e9,
    r"torch .*rocm(6|7\.\d\b)": 13e9,  # as reported for 2.3.1+rocm6.0. From ROCm 7.14 the libraries come apart
    r"rocm-sdk-(core|libraries)": 1e9,
    r"rocm-sdk-device": 0.3e9,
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


def layer_need(tag: str, size_bytes: float, folder: Path, on_containerd: bool) -> Need:
    """Until a layer is stored, its container holds it too. containerd's store keeps a compressed copy beside it."""
    return Need(tag, folder, size_bytes + (size_bytes / UNPACKED_ROCM if on_containerd else 0), size_bytes)


def wheel_needs(wheelhouse: Wheelhouse, pins: Pins, index: str | None) -> tuple[float, list[Need]]:
    """Their unpacked size, and the room that the cache lacks for them."""
    python, names = wheelhouse.target.python, dict(zip(pins, names_of(pins), strict=True))
    at_hand = {name: path for name, paths in cached().items() for path in paths if _serves(path, python)}
    missing = {package: pin for package, pin in pins.items() if names[package] not in at_hand}
    listed = tomllib.loads(wheelhouse.files(missing, index) if missing else "").get("packages", [])
    files = {package["name"]: package.get("wheels", [{}])[0] for package in listed}
    needs = [
        Need(file.get("url") or names[package], cache_folder(WHEELS), _expected(names[package], file))
        for package, file in files.items()  # of one that is not listed, its download will say what is wrong
    ]
    held = sum(_held(at_hand[name]) for name in names.values() if name in at_hand)
    return held + sum(need.size_bytes for need in needs), needs


def _serves(dist_info: Path, python: str) -> bool:
    return bool(re.search(rf"(?m)^Tag: (py|cp{python.replace('.', '')}-|\w+-abi3)", _text(dist_info / "WHEEL")))


def _text(file: Path) -> str:
    with suppress(OSError):  # another process may be pruning
        return file.read_text(errors="replace")
    return ""


def _held(dist_info: Path) -> int:
    return sum(map(int, re.findall(r"(?m),(\d+)\s*$", _text(dist_info / "RECORD"))))


def _expected(name: str, file: dict[str, Any]) -> float:
    address = urlsplit(file.get("url", ""))
    path = Path(url2pathname(address.path))
    if size := file.get("size") or (address.scheme == "file" and path.is_file() and path.stat().st_size):
        return (UNPACKED_ROCM if "rocm" in name else UNPACKED) * int(size)
    return next((size for pattern, size in TYPICAL.items() if re.match(pattern, name)), 0)


def drop_wheels(names: Collection[str]) -> None:
    with lock("downloads"):
        for folder in folders_of(names):
            drop(folder)
