"""Throughput. These run only after every answer was right."""

from __future__ import annotations

import gc
from dataclasses import dataclass
from typing import Callable

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from ..backends.base import DTYPES, Backend
from ..job import Job
from ..model import FUSED_ATTENTION
from ..recorder import Recorder
from ..subject import Subject
from ..training import Trainer

PROMPT_LENGTH, NEW_TOKENS = 16, 64
WARM_UP_ROUNDS = 2  # the first makes AdamW's state and compiles; the second settles the allocator


def training_shape(profile: str, device: torch.device) -> tuple[int, int]:
    """One shape per kind of device, so that stacks compare."""
    return (8, 1024) if profile == "standard" and device.type != "cpu" else (4, 128)


@dataclass
class Stopwatch:
    benchmark: BenchmarkFixture
    backend: Backend
    recorder: Recorder

    def time(self, work: Callable[[], Tensor]) -> Tensor:
        def synchronised() -> Tensor:
            result = work()
            self.backend.synchronize()
            return result

        self.backend.reset_peak_memory()
        self.backend.synchronize()
        rounds = 5 if self.backend.device_type == "cpu" else 10
        result: Tensor = self.benchmark.pedantic(synchronised, rounds=rounds, warmup_rounds=WARM_UP_ROUNDS)
        return result

    def save(self, **fields: object) -> None:
        assert self.benchmark.stats is not None
        self.recorder.write(
            "benchmark",
            seconds=list(self.benchmark.stats.stats.data),
            peak_memory_bytes=self.backend.peak_memory_bytes(),
            threads=torch.get_num_threads(),
            fused_attention=FUSED_ATTENTION,
            **fields,
        )


@pytest.fixture
def stopwatch(benchmark: BenchmarkFixture, backend: Backend, recorder: Recorder) -> Stopwatch:
    return Stopwatch(benchmark, backend, recorder)


@pytest.mark.check("generate-benchmark")
def test_generate(stopwatch: Stopwatch, backend: Backend, subject: Subject, precision: str) -> None:
    model = subject.model().to(backend.device)
    model.cast_matrices(DTYPES[precision])
    prompt = subject.batch(1, PROMPT_LENGTH).to(backend.device)
    with backend.autocast(precision):
        produced = stopwatch.time(lambda: model.generate(prompt, NEW_TOKENS))
    stopwatch.save(
        name="generate",
        tokens=produced.numel(),
        batch_size=produced.size(0),
        sequence_length=produced.size(1),
        prompt_length=PROMPT_LENGTH,
        dtype=precision,
    )


def fitting(new_trainer: Callable[[], Trainer], batch: Tensor) -> tuple[Trainer, int]:
    """A trainer, and the slices to accumulate over when the card is too small for the batch."""
    if batch.device.type == "cpu":
        return new_trainer(), 1
    for parts in (1, 2, 4, 8):
        trainer = new_trainer()  # a step that ran out of memory leaves its optimizer half updated
        try:
            for _ in range(2):  # AdamW's state exists only from the second step on
                trainer.step(batch, parts)
            return trainer, parts
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
        del trainer
        gc.collect()
    pytest.skip("the card has no room to train on one sequence of this length")


@pytest.mark.check("train-benchmark")
def test_train(stopwatch: Stopwatch, job: Job, backend: Backend, subject: Subject, precision: str) -> None:
    rows, length = training_shape(subject.profile, backend.device)
    batch = subject.batch(rows, length + 1).to(backend.device)  # the last column is only a target
    trainer, parts = fitting(
        lambda: Trainer(subject.model().to(backend.device), backend, precision, job.compile), batch
    )
    loss = stopwatch.time(lambda: trainer.step(batch, parts))
    if not torch.isfinite(loss):
        pytest.fail(f"the loss became {float(loss)} while it was timed")
    stopwatch.save(
        name="train",
        tokens=batch[:, :-1].numel(),
        batch_size=rows,
        sequence_length=length,
        dtype=precision,
        accumulation=parts,
        fused_adamw=trainer.fused,
        compiled=job.compile,
    )
