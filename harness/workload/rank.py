"""What the process on one card does when asked. It judges nothing that needs the other cards' answers."""

from __future__ import annotations

import time
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from . import answers
from .answers import Answers, array
from .backends import load_backend
from .backends.base import Backend
from .job import Job
from .load import WARM_UP_ROUNDS, timed_rounds, training_batch
from .subject import load_subject
from .training import Trainer
from .transfers import damage, pattern


class Rank:
    trainer: Trainer

    def __init__(self, job: Job, index: int, meeting_place: str) -> None:
        self.job, self.index, self.count, self.meeting_place = job, index, len(job.cards), meeting_place

    @cached_property
    def backend(self) -> Backend:
        backend = load_backend(str(self.job.backend), self.index, self.count)
        backend.prepare("fp32")
        return backend

    def join(self) -> None:
        if not dist.is_initialized():
            store = dist.FileStore(self.meeting_place, self.count)  # type: ignore[attr-defined]
            dist.init_process_group(self.backend.collectives, store=store, rank=self.index, world_size=self.count)

    def own_pattern(self, size: int) -> Tensor:
        self.join()
        return torch.tensor(pattern(self.index, size)).to(self.backend.device)

    def all_reduce(self, size: int) -> str | None:
        values = self.own_pattern(size)
        dist.all_reduce(values)
        found, shares = array(values), [pattern(card, size) for card in range(self.count)]
        total = np.sum(shares, 0)
        if np.array_equal(found, total):
            return None
        for card, share in enumerate(shares):
            if np.array_equal(found, total - share):
                return f"it drops the share of card {card}"
        return damage(found, total)

    def broadcast(self, source: int, size: int) -> str | None:
        values = self.own_pattern(size)
        dist.broadcast(values, source)
        return damage(array(values), pattern(source, size))

    def new_trainer(self, profile: str, weights: Path | None, precision: str, distributed: bool) -> None:
        self.release()
        self.backend.prepare(precision)
        if distributed:
            self.join()
        self.subject = load_subject(profile, weights)
        model = self.subject.model().to(self.backend.device)
        self.trainer = Trainer(model, self.backend, precision, self.job.compile, distributed)

    def release(self) -> None:
        vars(self).pop("trainer", None)
        self.backend.release_memory()

    def train(self, profile: str, weights: Path | None, precision: str) -> Answers:
        self.new_trainer(profile, weights, precision, distributed=True)
        batch = self.subject.check_batch(self.count).chunk(self.count)[self.index]
        return answers.training(self.trainer, batch.to(self.backend.device))

    def timed_step(self, batch: Tensor, parts: int) -> tuple[float, float]:
        start = time.perf_counter()
        loss = self.trainer.step(batch, parts)
        self.backend.synchronize()
        return time.perf_counter() - start, float(loss)

    def benchmark(self, parts: int) -> tuple[list[tuple[float, float]], int | None]:
        """Each timed round's seconds and loss, and the peak memory."""
        self.backend.reset_peak_memory()
        batch = training_batch(self.subject, self.backend)
        rounds = [self.timed_step(batch, parts) for _ in range(WARM_UP_ROUNDS + timed_rounds(self.backend))]
        return rounds[WARM_UP_ROUNDS:], self.backend.peak_memory_bytes()

    def soak_round(self, steps: int, parts: int) -> tuple[list[tuple[float, float]], Answers]:
        """Train from the starting weights. Then, on the hot card, give their answers in fp32."""
        backend, subject, model = self.backend, self.subject, self.trainer.model
        backend.prepare(self.trainer.precision)
        batch = training_batch(subject, backend)
        load = [self.timed_step(batch, parts) for _ in range(steps)]

        model.load_state_dict(subject.state)
        self.trainer.restart()
        backend.prepare("fp32")
        found = answers.generation(model, subject.prompt.to(backend.device), subject.reference["tokens"])
        batch = subject.check_batch().to(backend.device)
        # Not backward(), whose hooks belong to DDP.
        gradients = torch.autograd.grad(model.loss(batch[:, :-1], batch[:, 1:]), list(model.parameters()))
        return load, {**found, "gradients": answers.sketch(gradients)}
