from __future__ import annotations

import torch

from .base import Identity
from .cuda import Cuda

BF16_TARGETS = ("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")
FP16_TARGETS = ("gfx906", "gfx908", "gfx103")
TF32_TARGETS = ("gfx94", "gfx95")


class Rocm(Cuda):
    """ROCm builds of torch keep the names torch.cuda and, for RCCL, nccl."""

    def require_build(self) -> None:
        if not torch.version.hip:
            raise RuntimeError(f"torch {torch.__version__} is not a ROCm build, so it cannot drive an AMD card")

    def identity(self) -> Identity:
        card = self.api.get_device_properties(self.index)
        return Identity(card.name, getattr(card, "gcnArchName", "").split(":")[0] or None)

    def native_precision(self) -> str:
        # Not is_bf16_supported(), which is always true on ROCm (torch/cuda/__init__.py:94 in 1.13.1, :248 in 2.16.0).
        target = self.identity().architecture or ""
        if target.startswith(BF16_TARGETS):
            return "bf16"
        return "fp16" if target.startswith(FP16_TARGETS) else "fp32"

    def precisions(self) -> list[str]:
        has_tf32 = (self.identity().architecture or "").startswith(TF32_TARGETS)
        return ["tf32", "fp16", "bf16"] if has_tf32 else ["fp16", "bf16"]

    def has_graphs(self) -> bool:
        # aten/src/ATen/cuda/CUDAGraph.cpp wants ROCm 5.3. In torch 1.13.1, CUDAGraph.h has a branch for CUDA alone.
        return torch.__version__ >= "2" and tuple(map(int, str(torch.version.hip).split(".")[:2])) >= (5, 3)

    def backward_precision(self, precision: str) -> str:
        # MI200 cards flush fp16's smallest numbers to zero, so torch has them take fp16 gradients through bf16
        # (ROCmBackwardPassGuard, ATen/Context.h:770 in 2.16.0).
        return "bf16" if precision == "fp16" and self.identity().architecture == "gfx90a" else precision
