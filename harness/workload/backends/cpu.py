from __future__ import annotations

import ctypes
import gc
import platform
import re
from contextlib import suppress
from pathlib import Path

import torch

from .base import Backend, Identity

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
THREADS = torch.get_num_threads()


def proc_field(file: str, name: str) -> str | None:
    with suppress(OSError):
        found = re.search(rf"^{name}\s*:\s*(.+)$", Path("/proc", file).read_text(), re.MULTILINE)
        return found[1] if found else None
    return None


def glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Cpu(Backend):
    """With a count above 1, each "card" is an equal share of the threads."""

    device_type, collectives = "cpu", "gloo"

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def identity(self) -> Identity:
        return Identity(proc_field("cpuinfo", "model name") or platform.processor() or "CPU", platform.machine())

    def native_precision(self) -> str:
        has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
        return "bf16" if has_bf16 and has_bf16() and self.precisions() else "fp32"

    def precisions(self) -> list[str]:
        # Before torch 2.3 fp16 cannot train here, and emulated bf16 may also add in bf16: 1,000 ones make 256.
        return ["fp16", "bf16"] if hasattr(torch.amp, "GradScaler") else []

    def allow_tf32(self, allowed: bool) -> None:
        """A CPU has none."""

    def make_current(self) -> None:
        """There is only one."""

    def prepare(self, precision: str) -> None:
        torch.manual_seed(0)
        if self.count > 1:
            torch.set_num_threads(max(1, THREADS // self.count))
        # glibc hands each large tensor back to the kernel, so every step would fault its memory in again.
        libc = glibc()
        if libc:
            libc.mallopt(M_MMAP_MAX, 0)
            libc.mallopt(M_TRIM_THRESHOLD, -1)

    def synchronize(self) -> None:
        """Work on the CPU is done when its call returns."""

    def release_memory(self) -> None:
        gc.collect()
        libc = glibc()
        if libc:
            libc.malloc_trim(0)

    def reset_peak_memory(self) -> None:
        self.release_memory()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM

    def peak_memory_bytes(self) -> int | None:
        peak = proc_field("self/status", "VmHWM")
        return int(peak.split()[0]) * 1024 if peak else None
