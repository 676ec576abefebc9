"""Training on every card at once for a set time, with the answers checked after each round."""

from __future__ import annotations

import time

import numpy as np
import pytest

from ..answers import Answers, Array
from ..backends.base import Backend
from ..job import Job
from ..judge import Judge, require_numbers
from ..load import WARM_UP_ROUNDS, fitting, training_shape
from ..rank import Rank
from ..ranks import Ranks
from ..recorder import Recorder
from ..subject import Subject

FEWEST_ROUNDS = 3  # drift compares the first third with the last


def judge_round(judge: Judge, subject: Subject, found: Answers, losses: Array, first_losses: Array) -> None:
    require_numbers("the loss under load", losses)
    judge.of(subject).compared_with("the start").close("the loss under load", losses[: len(first_losses)], first_losses)
    exact = Judge(judge.recorder, "fp32", subject)
    exact.generation("generation", found, subject.reference)
    exact.gradients(found["gradients"], subject.reference["gradients"])


@pytest.mark.check("soak")
def test_the_answers_stay_right_under_load(
    job: Job, backend: Backend, ranks: Ranks, subject: Subject, precision: str, judge: Judge, recorder: Recorder
) -> None:
    distributed = backend.count > 1 and not ranks.why_no_collectives()
    rows, length = training_shape(subject, backend)

    def warm_up(parts: int) -> tuple[Array, int]:
        ranks.call(Rank.new_trainer, subject.profile, subject.weights, precision, distributed)
        return np.array([load for load, _ in ranks.call(Rank.soak_round, WARM_UP_ROUNDS, parts)]), parts

    first, parts = fitting(warm_up, rows, backend)  # (cards, steps, seconds and loss)
    round_seconds = min(10, job.soak_seconds / 10, job.check_seconds / 10)
    steps = max(WARM_UP_ROUNDS, round(round_seconds / first[:, -1, 0].max()))
    start, number = time.monotonic(), 0
    while number < FEWEST_ROUNDS or time.monotonic() - start < job.soak_seconds:
        number += 1
        loads, found = zip(*ranks.call(Rank.soak_round, steps, parts))
        seconds, losses = np.array(loads).transpose(2, 0, 1)
        rate = backend.count * rows * length / np.median(seconds.max(0))
        recorder.write("round", at_seconds=round(time.monotonic() - start, 1), tokens_per_second=float(rate))
        print(f"[detail] round {number}, {rate:,.0f} tokens/s", flush=True)
        for card in range(backend.count):
            try:
                judge_round(judge, subject, found[card], losses[card], first[card, :, 1])
            except pytest.fail.Exception as failure:
                where = f" on card {card}" if backend.count > 1 else ""
                pytest.fail(f"wrong in round {number}{where}, after {time.monotonic() - start:.0f} s: {failure.msg}")
