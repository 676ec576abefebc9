"""What a backend offers. The defaults suit any device whose torch module mirrors torch.cuda."""

from __future__ import annotations

import gc
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Callable

import torch
import torch.distributed as dist

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
HALF = ("fp16", "bf16")
LOSS_SCALE = 1024.0  # torch's 65,536 overflows at first, and a short run would spend its steps backing off
# Only torch's own allocator raises an error of a special type. The libraries' statuses arrive as a RuntimeError's text,
# and so does every error of another rank.
OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|OUT_OF_MEMORY"  # torch, the runtimes and drivers, NCCL
    r"|ALLOC(ATION)?_FAILED|miopenStatusAllocFailed|rocblas_status_memory_error"  # each vendor's BLAS and DNN library
    # On a MIG instance NVML refuses what torch asks for its message (reportProcessMemoryInfo, in 2.1.2 to 2.13.0).
    r"|NVML_SUCCESS == .*CUDACachingAllocator"
    r"|allocate memory|not enough memory|bad_alloc|\bMemoryError",  # the host's
    re.IGNORECASE,
)


def is_out_of_memory(error: Exception) -> bool:
    if "out of resource" in str(error):  # Inductor's OutOfMemoryError for a kernel that a card's cores cannot hold
        return False
    return isinstance(error, (MemoryError, torch.cuda.OutOfMemoryError)) or bool(OUT_OF_MEMORY.search(str(error)))


def bare_uuid(uuid: str | None) -> str | None:
    """Without `GPU-` or `MIG-`. Drivers before 470 name an instance by its card, as `MIG-GPU-UUID/1/0`."""
    return uuid and re.sub(r"^(MIG-)?(GPU-)?|/.*", "", uuid, flags=re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    name: str
    architecture: str | None = None
    uuid: str | None = None

    def is_the_card(self, card: Mapping[str, str | None]) -> bool:
        """The UUID is the best witness. Names differ between AMD's tools, so there the host gives the target."""
        pairs = (
            (bare_uuid(card.get("uuid")), bare_uuid(self.uuid)),
            (card.get("architecture"), self.architecture),
            (None if card.get("uuid") and self.uuid else card.get("name"), self.name),
        )
        return all(wanted.lower() == seen.lower() for wanted, seen in pairs if wanted and seen)


class Backend(ABC):
    """One card, of the `count` that the cell has."""

    device_type: str
    collectives: str  # its name in torch.distributed

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count = index, count

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_type, self.index)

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
    def precisions(self) -> list[str]:
        """Those besides fp32 that torch offers on this device, fast or not."""

    @abstractmethod
    def allow_tf32(self, allowed: bool) -> None: ...

    def make_current(self) -> None:
        self.api.set_device(self.index)

    def prepare(self, precision: str) -> None:
        """Process-wide settings, made before any work."""
        self.make_current()
        self.allow_tf32(precision == "tf32")  # fp32 must mean fp32, and cuDNN uses TF32 unless told not to
        torch.manual_seed(0)

    def backward_precision(self, precision: str) -> str:
        """What the backward pass really rounds to."""
        return precision

    def computes_in_tf32(self) -> bool:
        """torch takes the switch on any card, and a library or a variable may still ignore it."""
        values = torch.full((512, 512), 1 + 2**-13).to(self.device)
        return float((values @ torch.eye(512).to(self.device))[0, 0]) != 1 + 2**-13

    def why_no_collectives(self) -> str | None:
        return None if torch.distributed.is_available() else "this build of torch has no torch.distributed"

    def join(self, meeting_place: str) -> None:
        """Form a process group with the cell's other cards."""
        if sys.platform == "linux":  # one host, which may have no network
            for library in ("GLOO", "NCCL", "MCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
        store = dist.FileStore(meeting_place, self.count)  # type: ignore[attr-defined]
        dist.init_process_group(self.collectives, store=store, rank=self.index, world_size=self.count)

    def convolution_bypass(self, images: torch.Tensor) -> str | None:
        """Why a convolution of these images would not reach the vendor's library, if it would not."""
        return None

    def can_use_attention(self, kernel: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> bool | None:
        """Whether torch would run this fused kernel, once switched on, on these inputs. None: it cannot be asked."""
        return None

    def has_graphs(self) -> bool:
        return False

    def record(self, work: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, Callable[[], None]]:
        """With `has_graphs`: the work's output, and what runs its kernels again on the same memory."""
        raise RuntimeError(f"there are no graphs on {self.device_type}")

    def waits_in(self, work: Callable[[], object]) -> int | None:
        """How often the work makes the host wait for the card. None: torch does not tell."""
        return None

    def synchronize(self) -> None:
        self.api.synchronize(self.index)

    def release_memory(self) -> None:
        gc.collect()
        self.api.empty_cache()

    def release_workspaces(self) -> None:
        """What libraries keep for earlier work, which would count as a benchmark's. No graph may still be in use."""
        gc.collect()

    def reset_peak_memory(self) -> None:
        self.release_memory()
        self.api.reset_peak_memory_stats(self.index)

    def peak_memory_bytes(self) -> int | None:
        return int(self.api.max_memory_allocated(self.index))

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return torch.autocast(self.device_type, DTYPES[precision]) if precision in HALF else nullcontext()

    def grad_scaler(self) -> Any:
        if hasattr(torch.amp, "GradScaler"):  # torch 2.3 and later
            return torch.amp.GradScaler(self.device_type, init_scale=LOSS_SCALE)
        return self.api.amp.GradScaler(init_scale=LOSS_SCALE)
