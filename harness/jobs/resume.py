"""`--resume`: which cells already have their result."""

from collections.abc import Sequence

from harness.domain.cell import NO_TORCH
from harness.domain.result import PASSING, Result
from harness.jobs.record import Attempt, options_of, stored_settings
from harness.jobs.stages import Stages


def by_planned_id(results: Sequence[Result]) -> dict[str, list[Result]]:
    """A runner may have put its own Python into a result's id."""
    grouped: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda one: one.time):
        for name in {result.id, *options_of(result.reproduce).only}:
            grouped.setdefault(name, []).append(result)
    return grouped


def kept_result(earlier: Sequence[Result], attempt: Attempt, stages: Stages) -> Result | None:
    """The newest that answers what this command asks. The attempt has been admitted or turned away."""
    return next((result for result in reversed(earlier) if _answers(result, attempt, stages)), None)


def _answers(result: Result, attempt: Attempt, stages: Stages) -> bool:
    flags, was_mended = stages.plan.flags, bool(result.workaround) and options_of(result.reproduce).try_fixes
    if result.status == "error" or (result.settings != stored_settings(attempt.planned) and not was_mended):
        return False
    if result.status in ("untested", "incompatible"):
        return attempt.is_over and attempt.verdict.status == result.status
    if not stages.on_device:
        return True
    if result.status == "built" or result.profile not in (None, flags.profile):
        return False
    is_timed = result.status in PASSING and result.declared.get("torch") != NO_TORCH
    return not is_timed or (result.repeats >= (flags.repeat or 0) and (bool(result.soak) or not flags.soak))
