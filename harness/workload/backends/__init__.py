"""One backend per vendor."""

from __future__ import annotations

from .base import Backend
from .cpu import Cpu
from .cuda import Cuda
from .musa import Musa
from .rocm import Rocm

BACKENDS: dict[str, type[Backend]] = {"cpu": Cpu, "cuda": Cuda, "rocm": Rocm, "musa": Musa}


def load_backend(name: str, index: int = 0, count: int = 1) -> Backend:
    return BACKENDS[name](index, count)
