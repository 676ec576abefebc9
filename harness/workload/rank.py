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
from .decoding import Decoder
from .job import Job
from .load import WARM_UP_ROUNDS, compile_seconds, training_batch, training_facts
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
            self.backend.join(self.meeting_place)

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

    def new_trainer(
        self, profile: str, weights: Path | None, precision: str, distributed: bool, compiled: bool
    ) -> None:
        self.release()
        self.backend.prepare(precision)
        if distributed:
            self.join()
        self.subject = load_subject(profile, weights)
        model = self.subject.model().to(self.backend.device)
        self.trainer = Trainer(model, self.backend, precision, compiled, distributed)

    def release(self) -> None:
        vars(self).pop("trainer", None)
        self.backend.release_memory()

    def train(self, profile: str, weights: Path | None, precision: str, distributed: bool) -> Answers:
        """A share of the batch under DDP. Otherwise card 0 takes all of it."""
        if not distributed and self.index:
            return {}
        self.new_trainer(profile, weights, precision, distributed, compiled=distributed and self.job.compile)
        batch = self.subject.check_batch(self.count).to(self.backend.device)
        if distributed:
            return answers.training(self.trainer, batch.chunk(self.count)[self.index])
        return answers.training(self.trainer, batch, self.count)

    def timed_steps(self, steps: int, parts: int) -> Answers:
        batch, rows = training_batch(self.subject, self.backend), []
        for _ in range(steps):
            start = time.perf_counter()
            loss = self.trainer.step(batch, parts)
            self.backend.synchronize()
            rows.append((time.perf_counter() - start, float(loss), float(self.trainer.gradient_norm)))
        return dict(zip(("seconds", "losses", "norms"), np.array(rows).T))

    def benchmark(self, parts: int, rounds: int) -> tuple[Answers, dict[str, object]]:
        self.subject.forget_weights()
        self.backend.reset_peak_memory()
        warm_ups = self.timed_steps(WARM_UP_ROUNDS, parts)["seconds"].tolist()
        facts = training_facts(self.trainer, self.subject, parts, self.count)
        steps = self.timed_steps(rounds, parts)
        if self.trainer.compiled:
            facts["compile_seconds"] = compile_seconds(warm_ups, steps["seconds"].tolist())
        return steps, facts

    def soak_round(self, steps: int, parts: int) -> Answers:
        """Train, then give the hot card's answers in fp32.

        With a learning rate of 0 a step does all its usual work, and every step must give the same numbers.
        """
        backend, subject, model = self.backend, self.subject, self.trainer.model
        self.trainer.optimizer.param_groups[0]["lr"] = 0.0
        backend.prepare(self.trainer.precision)
        load = self.timed_steps(steps, parts)

        backend.prepare("fp32")
        decoder = Decoder(model, 1, subject.generated_length)
        found = answers.generation(decoder, subject.prompt.to(backend.device), subject.reference["tokens"])
        batch = subject.check_batch().to(backend.device)
        # Not backward(), whose hooks belong to DDP.
        gradients = torch.autograd.grad(model.loss(batch[:, :-1], batch[:, 1:]), list(model.parameters()))
        return {**load, **found, "gradients": answers.sketch(gradients), "weights": answers.sketch(model.parameters())}
