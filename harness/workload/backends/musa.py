from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .base import DTYPES, LOSS_SCALE, Backend, Identity

OLDEST, FIRST_WITH_FP16 = (2, 1), (2, 2)  # the S80 and the S4000


class Musa(Backend):
    device_type = "musa"

    def __init__(self) -> None:
        import torch_musa  # noqa: F401  (adds torch.musa; older releases do not load by themselves)

    def identity(self) -> Identity:
        major, minor = self.api.get_device_capability(0)
        name = self.api.get_device_name(0)
        if (major, minor) < OLDEST:
            raise RuntimeError(f"{name} has MUSA capability {major}.{minor}, and torch_musa needs 2.1 at least")
        return Identity(name, f"{major}.{minor}")

    def native_precision(self) -> str:
        return "fp16" if tuple(self.api.get_device_capability(0)) >= FIRST_WITH_FP16 else "fp32"

    def prepare(self) -> None:
        torch.backends.mudnn.allow_tf32 = False  # type: ignore[attr-defined]

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return nullcontext() if precision == "fp32" else self.api.amp.autocast(dtype=DTYPES[precision])

    def grad_scaler(self) -> Any:
        return self.api.amp.GradScaler(init_scale=LOSS_SCALE)
