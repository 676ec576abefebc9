"""The checks that run the sweep of kernels, and turn its first wrong answer into a script."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import pytest

from ..backends import Backend
from ..manifest import SWEEP_FAMILIES, sweep_seed
from ..plugins import RUNNING_CASE, Recorder
from ..protocol import Job
from ..sweep.cases import Case, program_of
from ..sweep.drawing import PLANS, draw_cases, elements_of, large_cases
from ..sweep.running import Outcome, broken_operations, shrink, sweep

LARGE_SECONDS = 3
ROOM = 0.8  # of the free memory
MOST_NAMED = 6


def seed() -> str:
    return sweep_seed(os.environ)


def run(cases: Iterable[Case], backend: Backend, seconds: float, recorder: Recorder, is_needed: bool) -> Outcome:
    """Run the cases, and fail the check if one is wrong or, in a precision that `is_needed`, an operation is broken."""
    with recorder.journal.path.with_name(RUNNING_CASE).open("w", encoding="utf-8") as file:

        def starting(script: str) -> None:
            file.seek(0)
            file.write(script)
            file.truncate()  # which also flushes it

        outcome = sweep(cases, backend, seconds, starting)
        if is_needed and outcome.shows_enough and not outcome.wrong:
            outcome.wrong += broken_operations(outcome, backend, starting)
        if outcome.wrong:
            first = shrink(outcome.wrong[0], backend, starting)
            recorder.script = program_of(first.case, backend).script(first.assertion)
            names = list(dict.fromkeys(one.case.operation.name for one in outcome.wrong))
            more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
            count = f"{len(outcome.wrong)} of {len(outcome.wrong) + outcome.right} cases with seed {seed()}"
            where = f"{count} failed, in {', '.join(names[:MOST_NAMED])}{more}"
            pytest.fail(f"{first.case.describe()}: {first.how} ({where})", pytrace=False)
    if backend.device_type != "cpu":  # each stream has kept a workspace and a pool of its own
        backend.release_workspaces()
        backend.release_memory()
    recorder.message = outcome.summary()
    if outcome.closest:
        recorder.within("the closest case, as a share of its bound", outcome.closest, 1)
    return outcome


@pytest.mark.check("sweep")
@pytest.mark.parametrize("family", SWEEP_FAMILIES)
def test_a_family_of_kernels(job: Job, backend: Backend, family: str, precision: str, recorder: Recorder) -> None:
    on_gpu = backend.device_type != "cpu"
    plan = PLANS[job.profile, on_gpu]
    if precision == "tf32" and family not in ("products", "attention", "convolution"):
        plan = replace(plan, rounds=1)  # these have no kernels of their own for it
    has_streams = on_gpu and hasattr(backend.api, "Stream") and hasattr(backend.api, "stream")
    cases = draw_cases(family, precision, plan, seed(), has_streams)
    outcome = run(cases, backend, plan.seconds, recorder, is_needed=precision in ("fp32", job.dtype))
    if not outcome.shows_enough:
        pytest.skip(f"the stack refused too many cases: {outcome.summary()}")


@pytest.mark.check("sweep-large")
def test_large_tensors(backend: Backend, precision: str, recorder: Recorder) -> None:
    backend.release_memory()
    free = backend.free_memory_bytes()
    if free is None:
        pytest.skip("this stack does not tell how much memory is free")
    cases = list(large_cases(precision, ROOM * free))
    if not cases:
        pytest.skip(f"only {free / 1e9:.1f} GB of the device's memory are free")
    counts = Counter(elements_of(case).bit_length() - 1 for case in cases)
    sizes = ", ".join(f"{count} past 2^{power}" for power, count in sorted(counts.items(), reverse=True))
    outcome = run(cases, backend, LARGE_SECONDS, recorder, is_needed=False)
    recorder.message = f"{outcome.summary()}. By their elements, the memory allowed {sizes}"
    if not outcome.shows_enough:
        pytest.skip(f"the stack refused too many cases: {outcome.summary()}")
