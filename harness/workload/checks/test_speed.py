"""Throughput. These run only after every answer that the cell asks for was right."""

from __future__ import annotations

import statistics

import numpy as np
import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from ..answers import array
from ..backends.base import Backend
from ..clock import Clock
from ..decoding import GraphDecoder, fastest_decoder
from ..fast_paths import FastPaths
from ..job import Job
from ..judge import require_numbers
from ..limits import generation_cost, training_cost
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


@pytest.fixture
def clock(benchmark: BenchmarkFixture, backend: Backend, precision: str, job: Job) -> Clock:
    return Clock(benchmark, backend, precision, probes=not job.timed_in)


def generation_facts(clock: Clock, fast: FastPaths, subject: Subject, rows: int, count: int) -> dict[str, object]:
    backend, precision = clock.backend, clock.precision
    backend.release_workspaces()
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
    cost = generation_cost(subject.config, rows, PROMPT_LENGTH, count, precision)
    produced, seconds, limit = clock.rounds(generate, cost, timed_rounds(backend))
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
    batch, cost = training_batch(subject, backend), training_cost(subject.config, *training_shape(subject, backend))
    rounds = job.train_rounds if job.timed_in else clock.rounds_within(job.check_seconds / 2 / backend.count, cost)
    if not rounds:
        pytest.skip("the process that ran the checks could not time it")

    def warmed_up(parts: int) -> tuple[Trainer, int, list[float], dict[str, object]]:
        backend.release_workspaces()
        backend.release_memory()
        trainer = Trainer(subject.model().to(backend.device), backend, clock.precision, job.compile)
        subject.forget_weights()
        backend.reset_peak_memory()
        warm_ups, waits = clock.each(lambda: trainer.step(batch, parts), WARM_UP_ROUNDS), None
        facts = training_facts(trainer, subject, parts, 1)  # before the probe adds to the memory
        if backend.device_type != "cpu":
            clock.limits(afresh=True)  # a step must also fit in the memory as the probe leaves it
            waits = backend.waits_in(lambda: trainer.step(batch, parts))  # a larger batch may take other kernels
        facts["fallbacks"] = fast.missed_in_training(facts["attention"], trainer.fused, waits)
        return trainer, parts, warm_ups, facts

    trainer, parts, warm_ups, facts = fitting(warmed_up, len(batch))
    loss, seconds, limit = clock.rounds(lambda: trainer.step(batch, parts), cost, rounds)
    require_numbers("the loss while it was timed", array(loss))
    facts["compile_seconds"] = compile_seconds(warm_ups, seconds) if job.compile else None
    name = "train" if backend.count == 1 else "train-alone"
    recorder.write("benchmark", name=name, card=recorder.group.card, seconds=seconds, **facts, **limit)


@pytest.mark.check("ddp-benchmark")
def test_train_on_all_cards(job: Job, ranks: Ranks, subject: Subject, precision: str, recorder: Recorder) -> None:
    """Timed inside the ranks. A round takes as long as its slowest card."""
    ranks.require_collectives()
    ranks.avoid(FastPaths(job, recorder.journal, ranks.backends[0], precision).broken_kernels)
    alone = [len(event["seconds"]) for event in recorder.journal.find("benchmark", name="train-alone")]
    if len(alone) < len(job.cards):
        pytest.skip("a card could not be timed alone")

    def measure(parts: int) -> None:
        ranks.call(Rank.new_trainer, subject.profile, subject.weights, precision, True, job.compile)
        steps, facts = zip(*ranks.call(Rank.benchmark, parts, min(alone)))
        require_numbers("the loss while it was timed", np.array([own["losses"] for own in steps]))
        seconds = np.max([own["seconds"] for own in steps], 0)
        recorder.write("benchmark", name="train", seconds=seconds.tolist(), **facts[0])

    fitting(measure, training_shape(subject, ranks.backends[0])[0])
