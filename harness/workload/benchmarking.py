"""What the benchmarks need: the timed work's shape, the device's own limits, a timer, and the usable fast paths."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, TypeVar

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from .answers import ModelCase
from .attention import FLASH_KERNELS, FUSED_KERNELS, kernel_for
from .backends import HALF, Backend, dtype_of, is_out_of_memory
from .backends.cpu import BackgroundLoad
from .model import Config
from .protocol import Job, Journal
from .training import Trainer

T = TypeVar("T")
PROBE_SECONDS = 0.05  # for each half of a reading
FRESH_SECONDS = 1.0  # a reading is used again for this long
LARGEST_SIDE = 4096
READ_BYTES = 512 << 20  # about GPT-2's weights, and more than a cache holds
LOW_SHARE = 0.3  # of the matrix-product rate: a cautious guess at what training reaches
WARM_UP_ROUNDS = 2  # the first makes AdamW's state and compiles; the second settles the allocator


def timed_rounds(backend: Backend) -> int:
    return 5 if backend.device_type == "cpu" else 10


def training_shape(case: ModelCase, backend: Backend) -> tuple[int, int]:
    """Return the rows and length of a timed batch. Each kind of device has one shape, so that stacks compare."""
    return (32, 1024) if case.profile == "standard" and backend.device_type != "cpu" else (4, 128)


def generation_rows(backend: Backend) -> int:
    return 8 if backend.device_type == "cpu" else 32


def training_batch(case: ModelCase, backend: Backend) -> Tensor:
    rows, length = training_shape(case, backend)
    return case.batch(rows, length + 1).to(backend.device)  # the last column is only a target


def process_facts(backend: Backend, precision: str) -> dict[str, object]:
    return {"threads": torch.get_num_threads(), "dtype": precision, "peak_memory_bytes": backend.peak_memory_bytes()}


def training_facts(trainer: Trainer, case: ModelCase, parts: int, cards: int) -> dict[str, object]:
    rows, length = training_shape(case, trainer.backend)
    shape = {"tokens": cards * rows * length, "batch_size": cards * rows, "sequence_length": length, "cards": cards}
    how = {"accumulation": parts, "fused_adamw": trainer.fused, "compiled": trainer.compiled}
    facts = {**shape, **how, **process_facts(trainer.backend, trainer.precision)}
    return {**facts, "attention": kernel_for(case.config, length, trainer.backend.device, dtype_of(trainer.precision))}


def compile_seconds(warm_ups: Sequence[float], rounds: Sequence[float]) -> float:
    """Return the time that the warm-up took beyond steady steps."""
    return max(0.0, sum(warm_ups) - len(warm_ups) * statistics.median(rounds))


def with_accumulation(attempt: Callable[[int], T], rows: int) -> T:
    """Call `attempt` with more and more slices to accumulate over until the card has room, and return its result."""
    for parts in (1, 2, 4, 8, 16, 32):
        if parts > rows:
            break
        try:
            return attempt(parts)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
    pytest.skip("the card has no room to train on one sequence of this length")


@dataclass(frozen=True)
class Cost:
    """The least work that one round asks of the device."""

    tokens: int
    flops: float
    read_bytes: float = 0


@dataclass(frozen=True)
class Reading:
    """What the device reached at a plain matrix product, and at a plain read of its memory."""

    flops_per_second: float
    bytes_per_second: float


def multiplied_weights(config: Config) -> int:
    inner = config.inner or 4 * config.width
    return config.width * (config.layers * (4 * config.width + 2 * inner) + config.vocabulary)


def training_cost(config: Config, rows: int, length: int) -> Cost:
    """Count two operations a weight forwards and four backwards, and attention's only below the causal mask."""
    per_token = 6 * (multiplied_weights(config) + config.layers * length * config.width)
    return Cost(rows * length, rows * length * per_token)


def generation_cost(config: Config, rows: int, prompt: int, count: int, precision: str) -> Cost:
    """Count one read of every matrix a step, whatever the batch. Of the prompt, only the last token passes the head."""
    weights = multiplied_weights(config)
    flops = 2 * rows * (count * weights + (prompt - 1) * (weights - config.width * config.vocabulary))
    return Cost(rows * count, flops, count * weights * torch.finfo(dtype_of(precision)).bits // 8)


def limit_facts(cost: Cost, readings: list[Reading]) -> dict[str, object]:
    """Return the tokens a second that the device could reach at best, held back by its products or by its memory."""
    if not readings:
        return {}
    rate = statistics.median(reading.flops_per_second for reading in readings)
    bandwidth = statistics.median(reading.bytes_per_second for reading in readings)
    seconds, bound = max((cost.flops / rate, "matmul"), (cost.read_bytes / bandwidth, "memory"))
    device = {"matmul_flops_per_second": rate, "bandwidth_bytes_per_second": bandwidth}
    work = {"flops": cost.flops, "read_bytes": cost.read_bytes}
    return {**device, **work, "limit_tokens_per_second": cost.tokens / seconds, "bound": bound}


class Probe:
    """Measures the device's limits. It is read between a benchmark's rounds, so that drift moves both alike."""

    def __init__(self, backend: Backend, precision: str) -> None:
        self.backend = backend
        self.dtype = dtype_of(precision)
        self.side = 0
        self.taken_at = -math.inf
        self.last: list[Reading] = []

    def read(self, afresh: bool = False) -> list[Reading]:
        """Return one reading, or none on a card too full for it. A recent one is used again."""
        if afresh or time.monotonic() - self.taken_at > FRESH_SECONDS:
            try:
                self.side = self.side or self._side_that_fills_the_device()
                rate = 2 * self.side**3 / self._seconds(self._product(self.side), PROBE_SECONDS)
                values = torch.ones(READ_BYTES // 4, device=self.backend.device)
                values.sum()  # a first call also loads the kernel
                self.last = [Reading(rate, READ_BYTES / self._seconds(values.sum, PROBE_SECONDS))]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self.last = []
            self.taken_at = time.monotonic()
        return self.last

    def _product(self, side: int) -> Callable[[], object]:
        """Prepare a product of random values, since zeros draw less power and run faster.

        It is laid out as a linear layer's. Where a precision is emulated, the plain layout is several times slower.
        """
        matrix = torch.rand(side, side, device=self.backend.device).sub_(0.5).to(self.dtype)
        return partial(torch.mm, matrix, matrix.T, out=torch.zeros_like(matrix))

    def _side_that_fills_the_device(self) -> int:
        """Grow the matrix from a small one, since an emulated precision would take minutes over the largest."""
        side = 256
        while side < LARGEST_SIDE:
            product = self._product(side)
            if min(self._seconds(product, 0) for _ in range(2)) > PROBE_SECONDS / 2:  # a first call may be slow
                return side
            side *= 2
        self._product(side)()
        return side

    def _seconds(self, work: Callable[[], object], at_least: float) -> float:
        """Return the time of one call, taken over enough calls that the waits at each end do not count."""
        calls = 1
        while True:
            self.backend.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            self.backend.synchronize()
            seconds = time.perf_counter() - start
            if seconds >= at_least:
                return seconds / calls
            calls = int(calls * 1.2 * at_least / seconds) + 1


PROBES: dict[tuple[int, str], Probe] = {}  # by card and precision


@dataclass(frozen=True)
class Timer:
    """Times work on one card."""

    benchmark: BenchmarkFixture
    backend: Backend
    precision: str
    probes: bool = True

    def read_limits(self, afresh: bool = False) -> list[Reading]:
        probe = PROBES.setdefault((self.backend.index, self.precision), Probe(self.backend, self.precision))
        return probe.read(afresh) if self.probes else []

    def rounds_within(self, seconds: float, cost: Cost) -> int:
        """Choose the number of rounds: fewer on a device so slow that the usual number would look like a hang."""
        usual = timed_rounds(self.backend)
        readings = self.read_limits()
        if not readings:
            return usual
        expected = cost.flops / (LOW_SHARE * readings[0].flops_per_second)
        rounds = min(usual, int(seconds / expected) - WARM_UP_ROUNDS - 1)
        if rounds < 2:
            pytest.skip(f"a step may take {expected:.0f} s on this device; raise `timeout` to have it timed")
        return rounds

    def time_each(self, work: Callable[[], object], calls: int) -> list[float]:
        seconds = []
        for _ in range(calls):
            self.backend.synchronize()
            start = time.perf_counter()
            work()
            self.backend.synchronize()
            seconds.append(time.perf_counter() - start)
        return seconds

    def time_rounds(
        self, work: Callable[[], Tensor], cost: Cost, rounds: int
    ) -> tuple[Tensor, list[float], dict[str, object]]:
        """Return the last round's output, each round's seconds, and the device's limit and other use meanwhile."""
        readings: list[Reading] = []

        def synchronised() -> Tensor:
            output = work()
            self.backend.synchronize()
            return output

        background = BackgroundLoad()
        output = self.benchmark.pedantic(synchronised, setup=lambda: readings.extend(self.read_limits()), rounds=rounds)
        facts = limit_facts(cost, readings + self.read_limits())
        if self.backend.device_type == "cpu":
            facts |= background.facts()
        assert self.benchmark.stats is not None
        return output, list(self.benchmark.stats.stats.data), facts


@dataclass(frozen=True)
class FastPaths:
    """Tells which fast paths passed their checks on a card, and words each that a benchmark goes without."""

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
        """The fused kernels that failed on any card. Left on, one might be chosen for the timed shape."""
        precision = "fp32" if self.precision == "tf32" else self.precision
        checks = {kernel: self._checks(f"attention[{kernel}-{precision}]", every_card=True) for kernel in FUSED_KERNELS}
        return [kernel for kernel, events in checks.items() if any(event["outcome"] == "failed" for event in events)]

    def _missed_precision(self) -> list[str]:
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
        missed = self._missed_precision()
        if not self.graph:
            missed.append(f"without a graph: {self._why_not('graph')}")
        return missed

    def missed_in_training(self, kernel: object, fused_adamw: bool, waits: int | None) -> list[str]:
        if self.backend.device_type == "cpu":
            return []
        missed = self._missed_precision()
        if self.precision in HALF and kernel not in FLASH_KERNELS:
            why = "it failed its check" if "flash" in self.broken_kernels else "torch does not choose it here"
            missed.append(f"with {kernel} attention in place of flash: {why}")
        if not fused_adamw:
            missed.append("without fused AdamW: this torch has none for the card")
        if waits:
            missed.append(f"with the host waiting for the card, {times(waits)} a step")
        elif reason := self._why_not("no-waits"):
            missed.append(f"without proof that the host never waits for the card: {reason}")
        return missed


def times(count: int) -> str:
    return "1 time" if count == 1 else f"{count} times"
