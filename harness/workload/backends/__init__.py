"""Backends: all that the workload knows of a toolkit, in one file that bears the toolkit's name.

The file sets BACKEND to its subclass of Backend. Cells with no card or no torch load backends too, so a backend must
import on Python 3.8 and must not import torch at its top: `from . import torch` gives one that loads on first use.
"""

from __future__ import annotations

import gc
import os
import pkgutil
import re
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable

from ..libraries import LibraryNames, LoadedVersions


class _LazyTorch:
    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules.get("torch") or import_module("torch"), name)


if TYPE_CHECKING:
    import torch as torch
else:
    torch = _LazyTorch()

DTYPE_NAMES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
HALF = ("fp16", "bf16")
LOSS_SCALE = 1024.0  # torch's 65,536 overflows at first, and a short run would spend its steps backing off
# Only torch's own allocator raises an error of a special type. A library's status arrives as a RuntimeError's text,
# and so does every error of another rank.
OUT_OF_MEMORY = r"out[ _]?of[ _]?memory|ALLOC(ATION)?_FAILED|allocate memory|not enough memory|bad_alloc|\bMemoryError"
# How torch's warnings say that an operator ran on the CPU in a card's place.
FALLBACK = r"(?s).*(fall(ing)? ?back (to run on the|on|to|from \w+ to) CPU(?! profiling)|using CPU fallback)"
LOOPBACK = {"linux": "lo", "darwin": "lo0"}


@dataclass(frozen=True)
class Identity:
    """The device that torch is driving."""

    name: str
    architecture: str | None = None
    uuid: str | None = None

    def matches(self, card: Mapping[str, str | None]) -> bool:
        """Compare with the host's description of a card, on each field that both have. A UUID overrides the name."""
        pairs = (
            (_bare_uuid(card.get("uuid")), _bare_uuid(self.uuid)),
            (card.get("architecture"), self.architecture),
            (None if card.get("uuid") and self.uuid else card.get("name"), self.name),
        )
        return all(wanted.lower() == seen.lower() for wanted, seen in pairs if wanted and seen)


def _bare_uuid(uuid: str | None) -> str | None:
    """Strip the prefix, and the suffix with which old drivers name a partition of a card: `MIG-GPU-UUID/1/0`."""
    return uuid and re.sub(r"^(MIG-)?(GPU-)?|/.*", "", uuid, flags=re.IGNORECASE)


class Backend(ABC):
    """One card of the `count` that the cell has. Making one touches neither torch nor the card.

    A subclass must give `device_type`, `identity` and `read_versions`. The defaults of the rest suit a device whose
    torch module mirrors torch.cuda: it is checked in fp32 alone, and the checks of what it does not offer are skipped.
    """

    device_type: str  # as torch.device takes it
    collectives = "gloo"  # the backend's name in torch.distributed
    library_names = LibraryNames()  # for the check of a package's native files
    out_of_memory_errors: tuple[str, ...] = ()  # patterns for its libraries' errors, beyond OUT_OF_MEMORY
    no_card_errors: tuple[str, ...] = ()  # patterns for a package's complaint that the card or its driver is absent
    flash_kernels: tuple[str, ...] = ()  # its own flash attention kernels, as torch's switches name them
    tf32_switches: tuple[str, ...] = ()  # what `allow_tf32` sets, as a script for a bug report spells it
    onnx_providers: tuple[str, ...] = ()  # ONNX Runtime's names for it; its proof takes the first that a build has

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index = index
        self.count = count

    # The stack. `build` calls these too, so they must work without a card.

    @abstractmethod
    def read_versions(self, loaded: LoadedVersions) -> None:
        """Put the version of each of the toolkit's axes into `loaded.versions`, after torch was imported.

        Ask the loaded libraries themselves, since labels and package metadata can be wrong. A declared version that
        is missing or different fails the `libraries` check.
        """

    def read_versions_without_torch(self, loaded: LoadedVersions) -> None:  # noqa: B027
        """Do the same for a cell with `torch: none`. If a declared version stays unknown, the cell is an error."""

    def is_torch_built_for_it(self) -> bool:
        """Return whether torch is a build for this toolkit, which a cell that declares a CPU build must not have."""
        return False

    def compiled_architectures(self) -> list[str] | None:
        """Return the architectures that torch has code for, or None if it does not tell."""
        return None

    # The card.

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_type, self.index)

    @property
    def api(self) -> Any:
        """torch's module for this type of device."""
        return getattr(torch, self.device_type)

    @abstractmethod
    def identity(self) -> Identity:
        """Describe the device in use, or raise RuntimeError if this torch cannot drive it."""

    def make_current(self) -> None:
        self.api.set_device(self.index)

    def make_current_in_cupy(self, cupy: Any) -> None:
        raise RuntimeError(f"CuPy cannot drive a {self.device_type} device")

    def prepare(self, precision: str) -> None:
        """Make the process-wide settings, before any work."""
        self.make_current()
        self.allow_tf32(precision == "tf32")  # fp32 must mean fp32, and some libraries use TF32 unless told not to
        torch.manual_seed(0)

    def synchronize(self) -> None:
        self.api.synchronize(self.index)

    # Precisions.

    def precisions(self) -> list[str]:
        """List those besides fp32 that torch offers on this device, fast or not. Each is checked."""
        return []

    def native_precision(self) -> str:
        """Return the half precision that the hardware computes in, or fp32 if it has none."""
        return "fp32"

    def backward_precision(self, precision: str) -> str:
        """Return the precision that the backward pass really rounds to, which sets the gradients' tolerance."""
        return precision

    def allow_tf32(self, allowed: bool) -> None:  # noqa: B027
        """Switch TF32 on or off, if the device has it."""

    def computes_in_tf32(self) -> bool:
        """Test for TF32 with a product, since a card, a library or a variable may ignore the switch."""
        values = torch.full((512, 512), 1 + 2**-13).to(self.device)
        return float((values @ torch.eye(512).to(self.device))[0, 0]) != 1 + 2**-13

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return torch.autocast(self.device_type, dtype_of(precision)) if precision in HALF else nullcontext()

    def grad_scaler(self) -> Any:
        if hasattr(torch.amp, "GradScaler"):  # torch 2.3 and later
            return torch.amp.GradScaler(self.device_type, init_scale=LOSS_SCALE)
        return self.api.amp.GradScaler(init_scale=LOSS_SCALE)

    # Several cards.

    def why_no_collectives(self) -> str | None:
        return None if torch.distributed.is_available() else "this build of torch has no torch.distributed"

    def join(self, rendezvous: str) -> None:
        """Form a process group with the cell's other cards, through the file `rendezvous`."""
        if loopback := LOOPBACK.get(sys.platform):  # all are on one host, which may have no network
            for library in ("GLOO", self.collectives.upper()):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", loopback)
        store = torch.distributed.FileStore(rendezvous, self.count)  # type: ignore[attr-defined]
        torch.distributed.init_process_group(self.collectives, store=store, rank=self.index, world_size=self.count)

    # Kernels and fast paths.

    def convolution_bypass(self, images: torch.Tensor) -> str | None:
        """Say why a convolution of these images would not reach the vendor's library, or return None if it would."""
        return None

    def can_use_attention(self, kernel: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> bool | None:
        """Return whether torch would run this fused kernel on these inputs, or None if that must be found by trying."""
        return None

    def most_keys(self, precision: str) -> int:
        """Return the most keys that a new token may attend to before a kernel is known to go wrong."""
        return sys.maxsize

    def has_graphs(self) -> bool:
        return False

    def record(self, work: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, Callable[[], None]]:
        """Record the work as a graph. Return its output, and a function that replays it on the same memory."""
        raise RuntimeError(f"there are no graphs on {self.device_type}")

    def count_waits(self, work: Callable[[], object]) -> int | None:
        """Count how often the work makes the host wait for the card, or return None if torch does not tell."""
        return None

    # Memory.

    def free_memory_bytes(self) -> int | None:
        """Return how much more the device can hold, or None if torch does not tell."""
        ask = getattr(self.api, "mem_get_info", None)
        return int(ask(self.index)[0]) if ask else None

    def unguarded_memory_bytes(self) -> int | None:
        """Return the memory to stay within, if asking for more is fatal. None: that only raises an error."""
        return None

    def release_memory(self) -> None:
        gc.collect()
        self.api.empty_cache()

    def release_workspaces(self) -> None:
        """Free what libraries kept from earlier work, lest it count as a benchmark's. No graph may still be in use."""
        gc.collect()

    def reset_peak_memory(self) -> None:
        self.release_memory()
        self.api.reset_peak_memory_stats(self.index)

    def peak_memory_bytes(self) -> int | None:
        return int(self.api.max_memory_allocated(self.index))


def load_backend(toolkit: str, index: int = 0, count: int = 1) -> Backend:
    backend: Backend = import_module(f"{__name__}.{toolkit}").BACKEND(index, count)
    return backend


def load_cards(toolkit: str | None, count: int) -> list[Backend]:
    """Return a backend for each of a cell's cards."""
    return [load_backend(str(toolkit), index, count) for index in range(count)]


@lru_cache(None)
def all_backends() -> dict[str, Backend]:
    """Return a backend for each file in this folder, by its toolkit."""
    return {module.name: load_backend(module.name) for module in pkgutil.iter_modules(__path__)}


def declared_backend(declared: Mapping[str, str]) -> Backend:
    """Return the backend of the stack's toolkit. The device's may differ: a GPU's stack can run on the CPU."""
    return load_backend(next((toolkit for toolkit in all_backends() if toolkit in declared), "cpu"))


def refuse_fallbacks() -> None:
    """Make an operator raise if torch gives it to the CPU, as some devices do by default, with a warning."""
    torch.set_warn_always(True)  # or only the first would be noticed
    warnings.filterwarnings("error", FALLBACK)


def dtype_of(precision: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DTYPE_NAMES[precision])
    return dtype


def is_out_of_memory(error: Exception) -> bool:
    if "out of resource" in str(error):  # Inductor's OutOfMemoryError for a kernel that a card's cores cannot hold
        return False
    patterns = [OUT_OF_MEMORY, *(one for backend in all_backends().values() for one in backend.out_of_memory_errors)]
    text = f"{type(error).__name__}: {error}"
    return isinstance(error, MemoryError) or bool(re.search("|".join(patterns), text, re.IGNORECASE))
