"""What the device can do at best: a plain matrix product, and a plain read of its memory."""

from __future__ import annotations

import math
import statistics
import time
from dataclasses import dataclass
from functools import partial
from typing import Callable

import torch

from .backends.base import DTYPES, Backend, is_out_of_memory
from .model import Config

PROBE_SECONDS, FRESH_SECONDS = 0.05, 1.0
LARGEST_SIDE = 4096
READ_BYTES = 512 << 20  # about GPT-2's weights, and more than a cache holds


@dataclass(frozen=True)
class Cost:
    """The least that a round asks of the device."""

    tokens: int
    flops: float
    read_bytes: float = 0


@dataclass(frozen=True)
class Reading:
    flops_per_second: float
    bytes_per_second: float


def multiplied_weights(config: Config) -> int:
    inner = config.inner or 4 * config.width
    return config.width * (config.layers * (4 * config.width + 2 * inner) + config.vocabulary)


def training_cost(config: Config, rows: int, length: int) -> Cost:
    """Two operations per weight forwards and four backwards. Attention's count only below the causal mask."""
    per_token = 6 * (multiplied_weights(config) + config.layers * length * config.width)
    return Cost(rows * length, rows * length * per_token)


def generation_cost(config: Config, rows: int, prompt: int, count: int, precision: str) -> Cost:
    """Each step reads every matrix once, whatever the batch. Only the prompt's last token passes the head."""
    weights = multiplied_weights(config)
    flops = 2 * rows * (count * weights + (prompt - 1) * (weights - config.width * config.vocabulary))
    return Cost(rows * count, flops, count * weights * torch.finfo(DTYPES[precision]).bits // 8)


def limit_facts(cost: Cost, readings: list[Reading]) -> dict[str, object]:
    if not readings:
        return {}
    rate = statistics.median(reading.flops_per_second for reading in readings)
    bandwidth = statistics.median(reading.bytes_per_second for reading in readings)
    seconds, bound = max((cost.flops / rate, "matmul"), (cost.read_bytes / bandwidth, "memory"))
    device = {"matmul_flops_per_second": rate, "bandwidth_bytes_per_second": bandwidth}
    return {**device, "limit_tokens_per_second": cost.tokens / seconds, "bound": bound}


class Probe:
    """Read between a benchmark's rounds, so that a machine whose speed drifts moves both alike."""

    def __init__(self, backend: Backend, precision: str) -> None:
        self.backend, self.dtype = backend, DTYPES[precision]
        self.side, self.taken_at = 0, -math.inf
        self.last: list[Reading] = []

    def read(self, afresh: bool = False) -> list[Reading]:
        """One reading, or none on a card too full for it. A recent one serves again."""
        if afresh or time.monotonic() - self.taken_at > FRESH_SECONDS:
            try:
                self.side = self.side or self._busy_side()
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
        """Of random values, since zeros draw less power and run faster."""
        matrix = torch.rand(side, side, device=self.backend.device).sub_(0.5).to(self.dtype)
        return partial(torch.mm, matrix, matrix, out=torch.zeros_like(matrix))

    def _busy_side(self) -> int:
        """Grown from a small one, since an emulated precision would take minutes over the largest."""
        side = 256
        while side < LARGEST_SIDE:
            product = self._product(side)
            if min(self._seconds(product, 0) for _ in range(2)) > PROBE_SECONDS / 2:  # a first call may be slow
                return side
            side *= 2
        self._product(side)()
        return side

    def _seconds(self, work: Callable[[], object], at_least: float) -> float:
        """Of one call among enough that the waits at each end do not count."""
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


PROBES: dict[tuple[int, str], Probe] = {}


def probe_of(backend: Backend, precision: str) -> Probe:
    return PROBES.setdefault((backend.index, precision), Probe(backend, precision))
