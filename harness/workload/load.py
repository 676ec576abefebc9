"""The work that is timed, and how it is fitted to a small card."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Callable, TypeVar

import pytest
import torch
from torch import Tensor

from .attention import kernel_for
from .backends.base import DTYPES, Backend, is_out_of_memory
from .subject import Subject
from .training import Trainer

T = TypeVar("T")
WARM_UP_ROUNDS = 2  # the first makes AdamW's state and compiles; the second settles the allocator


def timed_rounds(backend: Backend) -> int:
    return 5 if backend.device_type == "cpu" else 10


def training_shape(subject: Subject, backend: Backend) -> tuple[int, int]:
    """One shape per kind of device, so that stacks compare."""
    return (32, 1024) if subject.profile == "standard" and backend.device_type != "cpu" else (4, 128)


def generation_rows(backend: Backend) -> int:
    return 8 if backend.device_type == "cpu" else 32


def training_batch(subject: Subject, backend: Backend) -> Tensor:
    rows, length = training_shape(subject, backend)
    return subject.batch(rows, length + 1).to(backend.device)  # the last column is only a target


def circumstances(backend: Backend, precision: str) -> dict[str, object]:
    return {"threads": torch.get_num_threads(), "dtype": precision, "peak_memory_bytes": backend.peak_memory_bytes()}


def training_facts(trainer: Trainer, subject: Subject, parts: int, cards: int) -> dict[str, object]:
    rows, length = training_shape(subject, trainer.backend)
    shape = {"tokens": cards * rows * length, "batch_size": cards * rows, "sequence_length": length, "cards": cards}
    how = {"accumulation": parts, "fused_adamw": trainer.fused, "compiled": trainer.compiled}
    facts = {**shape, **how, **circumstances(trainer.backend, trainer.precision)}
    return {**facts, "attention": kernel_for(subject.config, length, trainer.backend.device, DTYPES[trainer.precision])}


def compile_seconds(warm_ups: Sequence[float], rounds: Sequence[float]) -> float:
    """What the warm-up took beyond steady steps."""
    return max(0.0, sum(warm_ups) - len(warm_ups) * statistics.median(rounds))


def fitting(attempt: Callable[[int], T], rows: int) -> T:
    """The attempt with the fewest slices to accumulate over that the card has room for."""
    for parts in (parts for parts in (1, 2, 4, 8, 16, 32) if parts <= rows):
        try:
            return attempt(parts)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
    pytest.skip("the card has no room to train on one sequence of this length")
