"""Training on every card at once for a set time, with the answers checked after each round."""

from __future__ import annotations

import time

import numpy as np
import pytest

from ..answers import Answers
from ..fast_paths import FastPaths
from ..job import Job
from ..judge import Judge, fail
from ..load import WARM_UP_ROUNDS, fitting, training_shape
from ..rank import Rank
from ..ranks import Ranks
from ..recorder import Recorder
from ..subject import Subject

FEWEST_ROUNDS = 3  # drift compares the first third with the last
# One rounding in bf16. A step repeats the same kernels on the same batch, and its loss is a mean in fp32.
LOOSEST_LOSS_TOLERANCE = 2.0**-8


def judge_round(judge: Judge, subject: Subject, found: Answers, first: Answers) -> None:
    same, exact = judge.of(subject).compared_with("the start"), judge.of(subject).in_precision("fp32")
    steady, losses = judge.compared_with("the start"), found["losses"]
    gain = min(1, LOOSEST_LOSS_TOLERANCE / steady.tolerance)
    steady.close("a step's loss", losses, np.full_like(losses, first["losses"][-1]), gain)
    # In fp16 the loss scale grows until a step overflows, and that step is dropped.
    norms = found["norms"][np.isfinite(found["norms"])] if judge.precision == "fp16" else found["norms"]
    if len(norms):
        same.close("the length of a step's gradient", norms, np.full_like(norms, np.median(norms)))
    if not np.array_equal(found["weights"], first["weights"]):
        fail("the weights changed in memory")
    exact.generation("generation", found, subject.reference)
    exact.gradients(found["gradients"], subject.reference["gradients"])


@pytest.mark.check("soak")
def test_the_answers_stay_right_under_load(
    job: Job, ranks: Ranks, subject: Subject, precision: str, judge: Judge, recorder: Recorder
) -> None:
    count = len(job.cards)
    distributed = count > 1 and not ranks.why_no_collectives()
    rows, length = training_shape(subject, ranks.backends[0])
    ranks.avoid(FastPaths(job, recorder.journal, ranks.backends[0], precision).broken_kernels)

    def warm_up(parts: int) -> tuple[list[Answers], int]:
        ranks.call(Rank.new_trainer, subject.profile, subject.weights, precision, distributed, job.compile)
        return ranks.call(Rank.soak_round, WARM_UP_ROUNDS, parts), parts

    first, parts = fitting(warm_up, rows)
    round_seconds = min(10, job.soak_seconds / 10, job.check_seconds / 10)
    steps = max(3, round(round_seconds / max(own["seconds"][-1] for own in first)))
    start, number = time.monotonic(), 0
    while number < FEWEST_ROUNDS or time.monotonic() - start < job.soak_seconds:
        number += 1
        found = ranks.call(Rank.soak_round, steps, parts)
        rate = float(count * rows * length / np.median(np.max([own["seconds"] for own in found], 0)))
        recorder.write("round", at_seconds=round(time.monotonic() - start, 1), tokens_per_second=rate)
        print(f"[detail] round {number}, {rate:,.0f} tokens/s", flush=True)
        for card in range(count):
            try:
                judge_round(judge, subject, found[card], first[card])
            except pytest.fail.Exception as failure:
                where = f" on card {card}" if count > 1 else ""
                fail(f"wrong in round {number}{where}, after {time.monotonic() - start:.0f} s: {failure.msg}")
