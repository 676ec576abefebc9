"""The CPU backend."""

from __future__ import annotations

import ctypes
import gc
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..libraries import LoadedVersions
from . import Backend, Identity, all_backends, torch

M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
NOTICEABLE_SHARE = 0.1  # of the processors' time


@lru_cache(None)
def all_threads() -> int:
    """Return torch's number of threads as it was before any was given up."""
    return torch.get_num_threads()


def proc_field(file: str, name: str) -> str | None:
    with suppress(OSError):
        found = re.search(rf"^{name}\s*:\s*(.+)$", Path("/proc", file).read_text(), re.MULTILINE)
        return found[1] if found else None
    return None


def processor_name() -> str:
    """Return the processor's name. Linux gives an Arm processor only the numbers of its maker and its core."""
    if sys.platform == "darwin":
        return subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.brand_string")
    part = proc_field("cpuinfo", "CPU part")
    of_arm = part and f"Arm CPU {proc_field('cpuinfo', 'CPU implementer')}:{part}"
    return proc_field("cpuinfo", "model name") or of_arm or platform.processor() or "CPU"


def glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Cpu(Backend):
    """With a count above 1, each "card" is an equal share of the threads."""

    device_type = "cpu"
    onnx_providers = ("CPUExecutionProvider",)

    def read_versions(self, loaded: LoadedVersions) -> None:
        if any(backend.is_torch_built_for_it() for backend in all_backends().values()):
            loaded.faults.append(f"the cell declares a CPU build, but torch {torch.__version__} is a GPU build")

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def identity(self) -> Identity:
        return Identity(processor_name(), platform.machine())

    def native_precision(self) -> str:
        has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
        return "bf16" if has_bf16 and has_bf16() and self.precisions() else "fp32"

    def precisions(self) -> list[str]:
        # Before torch 2.3 fp16 cannot train here, and emulated bf16 may also add in bf16: 1,000 ones make 256.
        return ["fp16", "bf16"] if hasattr(torch.amp, "GradScaler") else []

    def make_current(self) -> None:
        """Do nothing, since there is only one CPU."""

    def prepare(self, precision: str) -> None:
        torch.manual_seed(0)
        if self.count > 1:
            torch.set_num_threads(max(1, all_threads() // self.count))
        # glibc hands each large tensor back to the kernel, so every step would fault its memory in again.
        if libc := glibc():
            libc.mallopt(M_MMAP_MAX, 0)
            libc.mallopt(M_TRIM_THRESHOLD, -1)

    def synchronize(self) -> None:
        """Do nothing, since work on the CPU is done when its call returns."""

    def free_memory_bytes(self) -> int | None:
        available = proc_field("meminfo", "MemAvailable")
        return int(available.split()[0]) * 1024 if available else None

    def release_memory(self) -> None:
        gc.collect()
        if libc := glibc():
            libc.malloc_trim(0)

    def reset_peak_memory(self) -> None:
        self.release_memory()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM

    def peak_memory_bytes(self) -> int | None:
        peak = proc_field("self/status", "VmHWM")
        return int(peak.split()[0]) * 1024 if peak else None


BACKEND = Cpu


class BackgroundLoad:
    """Measures the share of the processors that other processes have used since it was made."""

    def __init__(self) -> None:
        self.start = time.monotonic()
        self.seconds = _background_seconds()

    def facts(self) -> dict[str, object]:
        # The system counts in hundredths of a second, so the share is taken over a second at least.
        share = (_background_seconds() - self.seconds) / max(1, time.monotonic() - self.start)
        if share <= NOTICEABLE_SHARE:
            return {}
        return {"other_use": f"other work took {share:.0%} of the processors' time", "other_share": share}


def _background_seconds() -> float:
    """Return the time that others used, per processor that we may use. What a hypervisor took counts too."""
    if sys.platform != "linux" or not os.access("/proc/stat", os.R_OK):
        return 0
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = [row for row in map(str.split, Path("/proc/stat").read_text().splitlines()) if row and row[0] in ours]
    ticks = sum(int(value) for row in rows for value in row[1:4] + row[8:9])  # user, nice, system; stolen
    return (ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])) / len(ours)  # less ours and our children's
