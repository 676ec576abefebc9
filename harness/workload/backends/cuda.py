from __future__ import annotations

import ctypes
import sys
import uuid
import warnings
from pathlib import Path
from typing import Any, Callable

import torch

from .base import Backend, Identity

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def uuid_from_driver(index: int) -> str | None:
    """torch tells no UUID before 2.5, and may tell a MIG instance's card instead of the instance.

    cuDeviceGetUuid_v2 gives the instance's own (cuda.h:4099 in CUDA 11.7). Drivers before 470 lack it.
    """
    device, answer = ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        driver = ctypes.CDLL(DRIVER)
        failed = driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid_v2(answer, device)
    except (OSError, AttributeError):
        return None
    return None if failed else str(uuid.UUID(bytes=answer.raw))


class Cuda(Backend):
    device_type = "cuda"
    collectives = "gloo" if sys.platform == "win32" else "nccl"  # torch for Windows has no NCCL

    def require_build(self) -> None:
        if not torch.version.cuda:
            raise RuntimeError(f"torch {torch.__version__} is not a CUDA build, so it cannot drive an NVIDIA card")

    def identity(self) -> Identity:
        card = self.api.get_device_properties(self.index)
        told = uuid_from_driver(self.index) or getattr(card, "uuid", None)
        return Identity(card.name, f"{card.major}.{card.minor}", f"GPU-{told}" if told else None)

    def native_precision(self) -> str:
        # Not is_bf16_supported(), which counts emulation (torch/cuda/__init__.py:244 in 2.16.0).
        # GTX 16xx cards are 7.5 but have no tensor cores.
        card = self.api.get_device_properties(self.index)
        if card.major >= 8:
            return "bf16"
        return "fp16" if card.major == 7 and "GTX" not in card.name else "fp32"

    def precisions(self) -> list[str]:
        return ["tf32", "fp16", "bf16"] if self.api.get_device_properties(self.index).major >= 8 else ["fp16"]

    def allow_tf32(self, allowed: bool) -> None:
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed

    def prepare(self, precision: str) -> None:
        self.require_build()
        super().prepare(precision)
        # Windows' driver, which WSL2 uses too, would spill into the host's memory and crawl before it ran out.
        if sys.platform == "win32" or Path("/dev/dxg").exists():
            self.api.set_per_process_memory_fraction(0.9, self.index)

    def release_workspaces(self) -> None:
        super().release_workspaces()
        self.synchronize()
        getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()  # torch may keep one for each stream used

    def can_use_attention(self, kernel: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> bool | None:
        can_use = getattr(torch.backends.cuda, f"can_use_{kernel}_attention", None)  # from 2.2; cuDNN's from 2.5
        if can_use is None:
            return None
        arguments: list[Any] = [q, k, v, None, 0.0, q.size(2) > 1]  # no mask, no dropout; causal as in `attend`
        if hasattr(torch.backends.cuda.SDPAParams, "enable_gqa"):
            arguments.append(False)
        return bool(can_use(torch.backends.cuda.SDPAParams(*arguments)))

    def has_graphs(self) -> bool:
        return True

    def record(self, work: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, Callable[[], None]]:
        # A stream of its own: the default one cannot be recorded, and torch's spare belongs to the first card used
        # (default_capture_stream, torch/cuda/graphs.py:1353 in 2.16.0).
        stream, graph = self.api.Stream(self.index), self.api.CUDAGraph()
        self.synchronize()
        with self.api.stream(stream):
            for _ in range(3):  # libraries choose kernels and make workspaces, which a recording forbids
                work()
        self.synchronize()
        with self.api.graph(graph, stream=stream):
            output = work()
        return output, graph.replay

    def waits_in(self, work: Callable[[], object]) -> int | None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.api.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                self.api.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    def convolution_bypass(self, images: torch.Tensor) -> str | None:
        # Asked in fp32: is_acceptable's list of types predates bf16, which convolutions do send there from torch 2.0
        # (CUDNN_TENSOR_DTYPES, torch/backends/cudnn/__init__.py:119 in 2.16.0).
        return (
            None if torch.backends.cudnn.is_acceptable(images.float()) else "torch would not use cuDNN or MIOpen for it"
        )
