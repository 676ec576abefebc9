"""The backend for Intel's cards. It was read against torch 2.6.0 to 2.16.0, and has not met a real card."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..libraries import LibraryNames, LoadedVersions
from . import LOSS_SCALE, Backend, Identity, refuse_fallbacks, torch

RUNTIME = r"libsycl\.so|sycl\d+\.dll"
DRIVERS = ("libze_loader.so.1", "libze_intel_gpu.so.1")
MEMORY_SHARE = 0.9  # of a card's, which a cell may take
MODEL = r"\b(?:[AB]\d{2,3}M?|(?:Max|Flex) \d{3,4})\b"


@dataclass(frozen=True)
class IntelIdentity(Identity):
    model_id: str | None = None  # its PCI device id

    def matches(self, card: Mapping[str, str | None]) -> bool:
        """Compare the PCI ids, or else the model's number, since each driver words the rest of a name its own way."""
        if self.model_id and card.get("model_id"):
            return self.model_id == card["model_id"]
        wanted, seen = (set(re.findall(MODEL, name)) for name in (card.get("name") or self.name, self.name))
        return bool(wanted & seen) or wanted == seen


class Xpu(Backend):
    device_type = "xpu"
    collectives = "xccl"
    tf32_switches = ("torch.backends.mkldnn.allow_tf32",)
    library_names = LibraryNames(
        toolkit=r"lib(sycl|ur_loader|mkl_sycl|pti_view)",
        runtime=r"libsycl\.so",
        driver=r"libze_(loader|intel_gpu)\.so",
        word="xpu",
    )
    out_of_memory_errors = ("OUT_OF_(DEVICE_MEMORY|HOST_MEMORY|RESOURCES)", "size larger than 4GB")
    no_card_errors = ("No XPU devices are available",)

    def read_versions(self, loaded: LoadedVersions) -> None:
        if not self.is_torch_built_for_it():
            loaded.faults.append(f"the cell declares XPU, but torch {torch.__version__} was built without it")
            return
        number = str(getattr(torch.version, "xpu", None) or "")  # of the oneAPI that built it: 20250101 is 2025.1.1
        release = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", number)
        loaded.versions["xpu"] = ".".join(str(int(part)) for part in release.groups()) if release else number
        loaded.one_copy("the SYCL runtime", RUNTIME)

    def read_versions_without_torch(self, loaded: LoadedVersions) -> None:
        loaded.versions["xpu"] = loaded.declared["xpu"]  # it is torch's that the axis stands for

    def is_torch_built_for_it(self) -> bool:
        return bool(getattr(torch._C, "_has_xpu", False))

    def compiled_architectures(self) -> list[str] | None:
        targets: list[str] = getattr(self.api, "get_arch_list", list)() if self.is_torch_built_for_it() else []
        return re.findall(r"[^,\s]+", " ".join(targets)) or None

    @property
    def properties(self) -> Any:
        return self.api.get_device_properties(self.index)

    def identity(self) -> Identity:
        card = self.properties
        in_name = re.search(r"\[0x([\da-f]{4})\]", card.name)  # as a driver names a card that is newer than itself
        number = getattr(card, "device_id", 0)
        return IntelIdentity(card.name, model_id=f"{number:04x}" if number else in_name and in_name[1])

    def prepare(self, precision: str) -> None:
        if not self.is_torch_built_for_it():
            raise RuntimeError(f"torch {torch.__version__} is not an XPU build, so it cannot drive an Intel card")
        if sys.platform == "linux" and not self.api.is_available():
            for library in DRIVERS:
                ctypes.CDLL(library)  # torch would not say that the driver is missing
        refuse_fallbacks()
        super().prepare(precision)
        # Past the card's memory, the driver may spill into the host's and crawl, or lose the device.
        if not self.unguarded_memory_bytes():
            self.api.set_per_process_memory_fraction(MEMORY_SHARE, self.index)

    def precisions(self) -> list[str]:
        card = self.properties
        has_tf32 = card.has_subgroup_matrix_multiply_accumulate and hasattr(torch._C, "_set_onednn_allow_tf32")
        offered = {"tf32": has_tf32, "fp16": card.has_fp16, "bf16": True}  # torch emulates bf16 where it must
        return [precision for precision, is_offered in offered.items() if is_offered]

    def native_precision(self) -> str:
        card = self.properties
        if card.has_subgroup_matrix_multiply_accumulate:
            return "bf16"
        return "fp16" if card.has_fp16 else "fp32"

    def allow_tf32(self, allowed: bool) -> None:
        if hasattr(torch._C, "_set_onednn_allow_tf32"):
            torch.backends.mkldnn.allow_tf32 = allowed  # type: ignore[assignment]

    def grad_scaler(self) -> Any:
        """Return our own on a card without float64, such as the Arc A-series, since torch's computes in that."""
        from ..loss_scaling import LossScaler

        return super().grad_scaler() if self.properties.has_fp64 else LossScaler(LOSS_SCALE)

    def why_no_collectives(self) -> str | None:
        has_xccl = getattr(torch.distributed, "is_xccl_available", bool)
        return super().why_no_collectives() or (None if has_xccl() else "this build of torch has no XCCL")

    def free_memory_bytes(self) -> int | None:
        """Count only torch's own memory, since many drivers cannot tell how much is free."""
        return int(MEMORY_SHARE * self.properties.total_memory - self.api.memory_reserved(self.index))

    def unguarded_memory_bytes(self) -> int | None:
        has_cap = hasattr(self.api, "set_per_process_memory_fraction")  # torch 2.10 and later
        return None if has_cap else int(MEMORY_SHARE * self.properties.total_memory)


BACKEND = Xpu
