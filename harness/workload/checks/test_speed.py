"""Throughput. These run only after every answer that the cell asks for was right."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Callable

import numpy as np
import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from ..answers import array
from ..attention import without_kernels
from ..backends.base import Backend
from ..decoding import GraphDecoder, fastest_decoder
from ..fast_paths import FastPaths
from ..job import Job
from ..judge import require_numbers
from ..limits import Cost, Reading, generation_cost, limit_facts, probe_of, training_cost
from ..load import (
    WARM_UP_ROUNDS,
    circumstances,
    compile_seconds,
    fitting,
    generation_rows,
    timed_rounds,
    training_batch,
    training_facts,
    training_shape,
)
from ..rank import Rank
from ..ranks import Ranks
from ..recorder import Recorder
from ..subject import Subject
from ..training import Trainer

PROMPT_LENGTH = 16
NOTICEABLE = 0.1  # of the processors' time


@dataclass(frozen=True)
class Clock:
    benchmark: BenchmarkFixture
    backend: Backend
    precision: str

    def each(self, work: Callable[[], object], times: int) -> list[float]:
        marks = []
        for _ in range(times):
            self.backend.synchronize()
            start = time.perf_counter()
            work()
            self.backend.synchronize()
            marks.append(time.perf_counter() - start)
        return marks

    def rounds(self, work: Callable[[], Tensor], cost: Cost) -> tuple[Tensor, list[float], dict[str, object]]:
        """The last round's output, each round's seconds, and the device's limit and other use meanwhile."""
        backend, probe = self.backend, probe_of(self.backend, self.precision)
        readings: list[Reading] = []

        def synchronised() -> Tensor:
            output = work()
            backend.synchronize()
            return output

        start, others = time.monotonic(), backend.others_seconds()
        output = self.benchmark.pedantic(
            synchronised, setup=lambda: readings.extend(probe.read()), rounds=timed_rounds(backend)
        )
        facts = limit_facts(cost, readings + probe.read())
        if others is not None:
            # Over a second at least, since the system counts in hundredths of one.
            share = ((backend.others_seconds() or 0) - others) / max(1, time.monotonic() - start)
            facts["other_use"] = f"other work took {share:.0%} of the processors' time" if share > NOTICEABLE else None
        assert self.benchmark.stats is not None
        return output, list(self.benchmark.stats.stats.data), facts


@pytest.fixture
def clock(benchmark: BenchmarkFixture, backend: Backend, precision: str) -> Clock:
    return Clock(benchmark, backend, precision)


@pytest.fixture
def fast(job: Job, recorder: Recorder, backend: Backend, precision: str) -> Iterator[FastPaths]:
    paths = FastPaths(job, recorder.journal, backend, precision)
    with without_kernels(paths.broken_kernels):
        yield paths


def generation_facts(clock: Clock, fast: FastPaths, subject: Subject, rows: int, count: int) -> dict[str, object]:
    backend, precision = clock.backend, clock.precision
    model, prompt = subject.for_inference(backend, precision), subject.batch(rows, PROMPT_LENGTH).to(backend.device)
    subject.forget_weights()
    with backend.autocast(precision):
        decoder = fastest_decoder(model, rows, PROMPT_LENGTH + count, backend, fast.graph)

    def generate(count: int = count) -> Tensor:
        with backend.autocast(precision):
            return decoder.generate(prompt, count)

    backend.reset_peak_memory()
    clock.each(generate, WARM_UP_ROUNDS)
    facts = circumstances(backend, precision)  # before the probe adds to the memory
    first_token = statistics.median(clock.each(lambda: generate(1).cpu(), timed_rounds(backend)))
    produced, seconds, limit = clock.rounds(generate, generation_cost(subject.config, rows, count, precision))
    shape = {"tokens": produced.numel(), "batch_size": rows, "sequence_length": produced.size(1)}
    how = {"graph": isinstance(decoder, GraphDecoder), "fallbacks": fast.missed_in_generation()}
    times = {"seconds": seconds, "first_token_seconds": first_token}
    return {**facts, **limit, **shape, **how, **times, "prompt_length": PROMPT_LENGTH}


@pytest.mark.check("generate-benchmark")
def test_generate(clock: Clock, fast: FastPaths, subject: Subject, recorder: Recorder) -> None:
    recorder.write("benchmark", name="generate", **generation_facts(clock, fast, subject, 1, 64))


@pytest.mark.check("batch-benchmark")
def test_generate_a_batch(clock: Clock, fast: FastPaths, subject: Subject, recorder: Recorder) -> None:
    facts = generation_facts(clock, fast, subject, generation_rows(clock.backend), 32)
    recorder.write("benchmark", name="generate-batch", **facts)


@pytest.mark.check("train-benchmark")
def test_train_on_one_card(clock: Clock, fast: FastPaths, job: Job, subject: Subject, recorder: Recorder) -> None:
    backend = clock.backend
    batch = training_batch(subject, backend)

    def warmed_up(parts: int) -> tuple[Trainer, int, list[float]]:
        backend.release_memory()
        trainer = Trainer(subject.model().to(backend.device), backend, clock.precision, job.compile)
        subject.forget_weights()
        backend.reset_peak_memory()
        return trainer, parts, clock.each(lambda: trainer.step(batch, parts), WARM_UP_ROUNDS)

    trainer, parts, warm_ups = fitting(warmed_up, len(batch))
    facts = training_facts(trainer, subject, parts, 1)  # before the probe adds to the memory
    waits = backend.waits_in(lambda: trainer.step(batch, parts))  # a larger batch may take other kernels
    cost = training_cost(subject.config, *training_shape(subject, backend))
    loss, seconds, limit = clock.rounds(lambda: trainer.step(batch, parts), cost)
    require_numbers("the loss while it was timed", array(loss))
    facts["compile_seconds"] = compile_seconds(warm_ups, seconds) if job.compile else None
    facts["fallbacks"] = fast.missed_in_training(facts["attention"], trainer.fused, waits)
    name = "train" if backend.count == 1 else "train-alone"
    recorder.write("benchmark", name=name, card=recorder.group.card, seconds=seconds, **facts, **limit)


@pytest.mark.check("ddp-benchmark")
def test_train_on_all_cards(job: Job, ranks: Ranks, subject: Subject, precision: str, recorder: Recorder) -> None:
    """Timed inside the ranks. A round takes as long as its slowest card."""
    ranks.require_collectives()
    broken_kernels = FastPaths(job, recorder.journal, ranks.backends[0], precision).broken_kernels

    def measure(parts: int) -> None:
        ranks.call(Rank.new_trainer, subject.profile, subject.weights, precision, True, job.compile)
        steps, facts = zip(*ranks.call(Rank.benchmark, parts, broken_kernels))
        require_numbers("the loss while it was timed", np.array([own["losses"] for own in steps]))
        seconds = np.max([own["seconds"] for own in steps], 0)
        recorder.write("benchmark", name="train", seconds=seconds.tolist(), **facts[0])

    fitting(measure, training_shape(subject, ranks.backends[0])[0])
