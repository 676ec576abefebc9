"""Timing rounds of work, beside the device's own limits and whatever else uses it."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Callable

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from .backends.base import Backend
from .limits import Cost, Reading, limit_facts, probe_of
from .load import WARM_UP_ROUNDS, timed_rounds
from .others import OtherWork

LOW_SHARE = 0.3  # of the matrix-product rate: a cautious guess at what training reaches


@dataclass(frozen=True)
class Clock:
    benchmark: BenchmarkFixture
    backend: Backend
    precision: str
    probes: bool = True

    def limits(self, afresh: bool = False) -> list[Reading]:
        return probe_of(self.backend, self.precision).read(afresh) if self.probes else []

    def rounds_within(self, seconds: float, cost: Cost) -> int:
        """Fewer on a device so slow that the usual number would look like a hang."""
        usual, readings = timed_rounds(self.backend), self.limits()
        if not readings:
            return usual
        expected = cost.flops / (LOW_SHARE * readings[0].flops_per_second)
        rounds = min(usual, int(seconds / expected) - WARM_UP_ROUNDS - 1)
        if rounds < 2:
            pytest.skip(f"a step may take {expected:.0f} s on this device; raise `timeout` to have it timed")
        return rounds

    def each(self, work: Callable[[], object], times: int) -> list[float]:
        marks = []
        for _ in range(times):
            self.backend.synchronize()
            start = time.perf_counter()
            work()
            self.backend.synchronize()
            marks.append(time.perf_counter() - start)
        return marks

    def rounds(
        self, work: Callable[[], Tensor], cost: Cost, rounds: int
    ) -> tuple[Tensor, list[float], dict[str, object]]:
        """The last round's output, each round's seconds, and the device's limit and other use meanwhile."""
        backend = self.backend
        readings: list[Reading] = []

        def synchronised() -> Tensor:
            output = work()
            backend.synchronize()
            return output

        others = OtherWork()
        output = self.benchmark.pedantic(synchronised, setup=lambda: readings.extend(self.limits()), rounds=rounds)
        facts = limit_facts(cost, readings + self.limits())
        facts |= others.facts() if backend.device_type == "cpu" else {}
        assert self.benchmark.stats is not None
        return output, list(self.benchmark.stats.stats.data), facts
