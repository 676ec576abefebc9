"""What a backend offers. The defaults suit any device whose torch module mirrors torch.cuda."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
LOSS_SCALE = 1024.0  # torch's 65,536 overflows at first, and a short run would spend its steps backing off


@dataclass(frozen=True)
class Identity:
    name: str
    architecture: str | None = None
    uuid: str | None = None


class Backend(ABC):
    device_type: str

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_type, 0)

    @property
    def api(self) -> Any:
        return getattr(torch, self.device_type)

    @abstractmethod
    def identity(self) -> Identity:
        """The device in use. Raises RuntimeError when this torch cannot drive one."""

    @abstractmethod
    def native_precision(self) -> str:
        """The half precision that the hardware computes in, or fp32 if it has none."""

    @abstractmethod
    def prepare(self) -> None:
        """Process-wide settings, made before any work."""

    def convolution_bypass(self, images: torch.Tensor) -> str | None:
        """Why a convolution of these images would not reach the vendor's library, if it would not."""
        return None

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.api.manual_seed_all(seed)

    def synchronize(self) -> None:
        self.api.synchronize()

    def reset_peak_memory(self) -> None:
        self.api.empty_cache()
        self.api.reset_peak_memory_stats()

    def peak_memory_bytes(self) -> int | None:
        return int(self.api.max_memory_allocated())

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return nullcontext() if precision == "fp32" else torch.autocast(self.device_type, DTYPES[precision])

    def grad_scaler(self) -> Any:
        if hasattr(torch.amp, "GradScaler"):  # torch 2.3 and later
            return torch.amp.GradScaler(self.device_type, init_scale=LOSS_SCALE)
        return self.api.amp.GradScaler(init_scale=LOSS_SCALE)
