"""Which fast paths passed their checks on a card, and words for each that a benchmark does without."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .attention import SWITCHES
from .backends.base import HALF, Backend
from .job import Job
from .journal import Journal


@dataclass(frozen=True)
class FastPaths:
    job: Job
    journal: Journal
    backend: Backend
    precision: str

    def _finished(self) -> list[dict[str, Any]]:
        return [*self.job.earlier, *self.journal.find("finished")]

    def _checks(self, name: str, every_card: bool = False) -> list[dict[str, Any]]:
        events = [event for event in self._finished() if event["name"].partition(" on card")[0] == name]
        return [event for event in events if every_card or (event["card"] or 0) == self.backend.index]

    def _why_not(self, check: str) -> str | None:
        name = f"{check}[{self.precision}]"
        (event,) = self._checks(name) or [{"outcome": "skipped", "message": f"{name} did not run"}]
        return {"passed": None, "failed": f"{name} failed", "skipped": str(event["message"])}[event["outcome"]]

    @property
    def graph(self) -> bool:
        return not self._why_not("graph")

    @property
    def broken_kernels(self) -> list[str]:
        """torch chooses by shape, so it might time one that it avoided in the checks. `math` is its last resort."""
        precision = "fp32" if self.precision == "tf32" else self.precision
        fused = (kernel for kernel in SWITCHES if kernel != "math")
        checks = {kernel: self._checks(f"attention[{kernel}-{precision}]", every_card=True) for kernel in fused}
        return [kernel for kernel, events in checks.items() if any(event["outcome"] == "failed" for event in events)]

    def _of_precision(self) -> list[str]:
        native = self.backend.native_precision()
        if self.job.dtype or self.precision in HALF:
            return []
        if native not in HALF:
            return [f"in {self.precision}: the card has no native half precision"]
        is_broken = any((one.get("feature"), one["outcome"]) == (native, "failed") for one in self._finished())
        return [f"in {self.precision}: {f'{native} is broken' if is_broken else 'the cards differ in half precision'}"]

    def missed_in_generation(self) -> list[str]:
        if self.backend.device_type == "cpu":
            return []
        return self._of_precision() + ([] if self.graph else [f"without a graph: {self._why_not('graph')}"])

    def missed_in_training(self, kernel: object, fused_adamw: bool, waits: int | None) -> list[str]:
        if self.backend.device_type == "cpu":
            return []
        missed = self._of_precision()
        if self.precision in HALF and kernel not in ("flash", "cudnn"):  # cuDNN's is the same algorithm
            why = "it failed its check" if "flash" in self.broken_kernels else "torch does not choose it here"
            missed.append(f"with {kernel} attention in place of flash: {why}")
        if not fused_adamw:
            missed.append("without fused AdamW: this torch has none for the card")
        if waits:
            missed.append(f"with the host waiting for the card, {waits} time{'s' * (waits > 1)} a step")
        elif self._why_not("no-waits"):
            missed.append(f"without proof that the host never waits for the card: {self._why_not('no-waits')}")
        return missed
