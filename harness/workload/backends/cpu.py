from __future__ import annotations

import ctypes
import platform
import re
from contextlib import suppress
from pathlib import Path

import torch

from .base import Backend, Identity

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def proc_field(file: str, name: str) -> str | None:
    with suppress(OSError):
        found = re.search(rf"^{name}\s*:\s*(.+)$", Path("/proc", file).read_text(), re.MULTILINE)
        return found[1] if found else None
    return None


def glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Cpu(Backend):
    device_type = "cpu"

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def identity(self) -> Identity:
        return Identity(proc_field("cpuinfo", "model name") or platform.processor() or "CPU", platform.machine())

    def native_precision(self) -> str:
        has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
        return "bf16" if has_bf16 and has_bf16() else "fp32"

    def prepare(self) -> None:
        # glibc hands each large tensor back to the kernel, so every step would fault its memory in again.
        libc = glibc()
        if libc:
            libc.mallopt(M_MMAP_MAX, 0)
            libc.mallopt(M_TRIM_THRESHOLD, -1)

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def synchronize(self) -> None:
        """Work on the CPU is done when its call returns."""

    def reset_peak_memory(self) -> None:
        libc = glibc()
        if libc:
            libc.malloc_trim(0)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM

    def peak_memory_bytes(self) -> int | None:
        peak = proc_field("self/status", "VmHWM")
        return int(peak.split()[0]) * 1024 if peak else None
