"""The backend for Apple's GPU. It was read against torch 2.5.1 to 2.16.0, and has not met a real Mac.

No function of torch.mps takes a device's index.
"""

from __future__ import annotations

import platform
import re
from typing import Any

from ..libraries import LoadedVersions
from . import HALF, LOSS_SCALE, Backend, Identity, refuse_fallbacks, torch
from .cpu import processor_name


class Mps(Backend):
    device_type = "mps"
    out_of_memory_errors = ("Invalid buffer size",)

    def read_versions(self, loaded: LoadedVersions) -> None:
        if torch.backends.mps.is_built():
            self.read_versions_without_torch(loaded)
        else:
            loaded.faults.append(f"the cell declares MPS, but torch {torch.__version__} was built without it")

    def read_versions_without_torch(self, loaded: LoadedVersions) -> None:
        """Give the release of macOS, which brings Metal and its kernels."""
        loaded.versions["mps"] = platform.mac_ver()[0]

    def identity(self) -> Identity:
        return Identity(processor_name(), platform.machine())

    def make_current(self) -> None:
        """Do nothing, since a Mac has one GPU."""

    def prepare(self, precision: str) -> None:
        torch.empty(1, device=self.device)  # where MPS is not available, torch says why
        refuse_fallbacks()
        # By default torch takes 1.7 times what Metal recommends, so a large batch would swap and not run out.
        self.api.set_per_process_memory_fraction(1.0)
        super().prepare(precision)

    def synchronize(self) -> None:
        self.api.synchronize()

    def precisions(self) -> list[str]:
        if torch.__version__ < "2.6":  # its autocast has no bf16, and leaves attention out
            return []
        return ["fp16", "bf16"] if torch.backends.mps.is_macos_or_newer(14, 0) else ["fp16"]

    def native_precision(self) -> str:
        return "fp16" if self.precisions() else "fp32"

    def grad_scaler(self) -> Any:
        """Return our own, since torch's takes the scale's reciprocal in float64 before 2.8."""
        from ..loss_scaling import LossScaler

        return LossScaler(LOSS_SCALE)

    def most_keys(self, precision: str) -> int:
        """From 1,024 keys, these releases give attention's float sums a buffer of half precision (pytorch 174861)."""
        is_faulty = precision in HALF and re.match(r"2\.(8|9|10)\.", torch.__version__)
        return 1023 if is_faulty else super().most_keys(precision)

    def why_no_collectives(self) -> str | None:
        return "a Mac has one GPU"

    def free_memory_bytes(self) -> int | None:
        """Return None, so that nothing tries a tensor past 2^31 elements, for which Metal may abort the process."""
        return None

    def reset_peak_memory(self) -> None:
        self.release_memory()

    def peak_memory_bytes(self) -> int | None:
        """Return all that Metal holds. torch.mps keeps no peak, but its allocator keeps what was freed."""
        return int(self.api.driver_allocated_memory())


BACKEND = Mps
