from __future__ import annotations

import torch

from .base import Backend, Identity


class Cuda(Backend):
    device_type = "cuda"

    def identity(self) -> Identity:
        if not torch.version.cuda:
            raise RuntimeError(f"torch {torch.__version__} is not a CUDA build, so it cannot drive an NVIDIA card")
        card = torch.cuda.get_device_properties(0)
        uuid = f"GPU-{card.uuid}" if hasattr(card, "uuid") else None  # older torch does not tell
        return Identity(card.name, f"{card.major}.{card.minor}", uuid)

    def native_precision(self) -> str:
        # Not is_bf16_supported(), which counts emulation. GTX 16xx cards are 7.5 but have no tensor cores.
        card = torch.cuda.get_device_properties(0)
        if card.major >= 8:
            return "bf16"
        return "fp16" if card.major == 7 and "GTX" not in card.name else "fp32"

    def prepare(self) -> None:
        # fp32 must mean fp32, and cuDNN uses TF32 unless told not to.
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False

    def convolution_bypass(self, images: torch.Tensor) -> str | None:
        # Asked in fp32: is_acceptable's list of types predates bf16, which convolutions do send there.
        return (
            None if torch.backends.cudnn.is_acceptable(images.float()) else "torch would not use cuDNN or MIOpen for it"
        )
