from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .base import DTYPES, HALF, LOSS_SCALE, Backend, Identity

S80, S4000 = (2, 1), (2, 2)


class Musa(Backend):
    device_type, collectives = "musa", "mccl"

    @property
    def api(self) -> Any:
        import torch_musa  # older releases do not load by themselves

        return torch_musa

    @property
    def capability(self) -> tuple[int, ...]:
        return tuple(self.api.get_device_capability(self.index))

    def identity(self) -> Identity:
        name, capability = self.api.get_device_name(self.index), ".".join(map(str, self.capability))
        if self.capability < S80:
            raise RuntimeError(f"{name} has MUSA capability {capability}, and torch_musa needs 2.1 at least")
        return Identity(name, capability)

    def native_precision(self) -> str:
        return "fp16" if self.capability >= S4000 else "fp32"

    def precisions(self) -> list[str]:
        return ["tf32", "fp16", "bf16"] if self.capability >= S4000 else []

    def allow_tf32(self, allowed: bool) -> None:
        torch.backends.mudnn.allow_tf32 = allowed  # type: ignore[attr-defined]

    def why_no_collectives(self) -> str | None:
        if self.capability < S4000:
            return "Moore Threads cards before the S4000 have no MCCL, so they cannot do DDP"
        return super().why_no_collectives()

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return self.api.amp.autocast(dtype=DTYPES[precision]) if precision in HALF else nullcontext()

    def grad_scaler(self) -> Any:
        return self.api.amp.GradScaler(init_scale=LOSS_SCALE)
