"""Throughput. These run only after every answer that the cell asks for was right."""

from __future__ import annotations

from typing import Callable

import numpy as np
import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from ..answers import array
from ..backends.base import DTYPES, Backend
from ..job import Job
from ..judge import require_numbers
from ..load import WARM_UP_ROUNDS, circumstances, fitting, timed_rounds, training_batch, training_facts, training_shape
from ..rank import Rank
from ..ranks import Ranks
from ..recorder import Recorder
from ..subject import Subject
from ..training import Trainer

PROMPT_LENGTH, NEW_TOKENS = 16, 64


def timed(benchmark: BenchmarkFixture, backend: Backend, work: Callable[[], Tensor]) -> tuple[Tensor, list[float]]:
    def synchronised() -> Tensor:
        result = work()
        backend.synchronize()
        return result

    backend.synchronize()
    result = benchmark.pedantic(synchronised, rounds=timed_rounds(backend))
    assert benchmark.stats is not None
    return result, list(benchmark.stats.stats.data)


@pytest.mark.check("generate-benchmark")
def test_generate(
    benchmark: BenchmarkFixture, backend: Backend, subject: Subject, precision: str, recorder: Recorder
) -> None:
    model = subject.model().to(backend.device)
    model.cast_matrices(DTYPES[precision])
    prompt = subject.batch(1, PROMPT_LENGTH).to(backend.device)
    backend.reset_peak_memory()
    with backend.autocast(precision):
        for _ in range(WARM_UP_ROUNDS):
            model.generate(prompt, NEW_TOKENS)
        produced, seconds = timed(benchmark, backend, lambda: model.generate(prompt, NEW_TOKENS))
    recorder.write(
        "benchmark",
        name="generate",
        seconds=seconds,
        tokens=produced.numel(),
        batch_size=produced.size(0),
        sequence_length=produced.size(1),
        prompt_length=PROMPT_LENGTH,
        **circumstances(backend, precision),
    )


@pytest.mark.check("train-benchmark")
def test_train_on_one_card(
    benchmark: BenchmarkFixture, job: Job, backend: Backend, subject: Subject, precision: str, recorder: Recorder
) -> None:
    batch = training_batch(subject, backend)

    def warmed_up(parts: int) -> tuple[Trainer, int]:
        backend.reset_peak_memory()
        trainer = Trainer(subject.model().to(backend.device), backend, precision, job.compile)
        for _ in range(WARM_UP_ROUNDS):
            trainer.step(batch, parts)
        return trainer, parts

    trainer, parts = fitting(warmed_up, len(batch))
    loss, seconds = timed(benchmark, backend, lambda: trainer.step(batch, parts))
    require_numbers("the loss while it was timed", array(loss))
    name, facts = "train" if backend.count == 1 else "train-alone", training_facts(trainer, subject, parts, 1)
    recorder.write("benchmark", name=name, card=recorder.group.card, seconds=seconds, **facts)


@pytest.mark.check("ddp-benchmark")
def test_train_on_all_cards(job: Job, ranks: Ranks, subject: Subject, precision: str, recorder: Recorder) -> None:
    """Timed inside the ranks. A round takes as long as its slowest card."""
    ranks.require_collectives()

    def measure(parts: int) -> None:
        ranks.call(Rank.new_trainer, subject.profile, subject.weights, precision, True, job.compile)
        steps, facts = zip(*ranks.call(Rank.benchmark, parts))
        require_numbers("the loss while it was timed", np.array([own["losses"] for own in steps]))
        seconds = np.max([own["seconds"] for own in steps], 0)
        recorder.write("benchmark", name="train", seconds=seconds.tolist(), **facts[0])

    fitting(measure, training_shape(subject, ranks.backends[0])[0])
