"""What a backend offers. The defaults suit any device whose torch module mirrors torch.cuda."""

from __future__ import annotations

import gc
import os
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


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory"))


@dataclass(frozen=True)
class Identity:
    name: str
    architecture: str | None = None
    uuid: str | None = None

    def is_the_card(self, card: Mapping[str, str | None]) -> bool:
        """The UUID is the best witness. Names differ between AMD's tools, so there the host gives the target."""
        pairs = (
            (card.get("uuid"), self.uuid),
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

    def prepare(self, precision: str) -> None:
        """Process-wide settings, made before any work."""
        self.api.set_device(self.index)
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

    def has_graphs(self) -> bool:
        return False

    def record(self, work: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, Callable[[], None]]:
        """With `has_graphs`: the work's output, and what runs its kernels again on the same memory."""
        raise RuntimeError(f"there are no graphs on {self.device_type}")

    def waits_in(self, work: Callable[[], object]) -> int | None:
        """How often the work makes the host wait for the card. None: torch does not tell."""
        return None

    def others_seconds(self) -> float | None:
        """A clock that runs while others use the device. None: only the host can tell."""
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
