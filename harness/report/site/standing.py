"""One cell's stored results to its entry in the table."""

import hashlib
import re
from collections.abc import Iterator, Sequence

from harness.domain.cell import NO_TORCH, PLUS, slug
from harness.domain.result import PASSING, Benchmark, Result, Status
from harness.report.site.getting import commands_for, matrix_for
from harness.report.site.table import Entry, Evidence, Outcome, Speed, Standing
from harness.report.wording import contradicts
from harness.results.current import current
from harness.results.store import Stored, may_be_a_failure

WORST_FIRST: tuple[Status, ...] = (
    "fail",
    "partial",
    "workaround",
    "pass",
    "built",
    "error",
    "incompatible",
    "untested",
)
IN_DOUBT = "may have failed: its newest result is not whole"
RANKED = ("train", "generate", "generate-batch")
RESERVED = r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)"  # on Windows


def file_name(text: str) -> str:
    """The text itself if any file system and any address can hold it."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,149}", text) and not re.match(RESERVED, text):
        return text
    return f"{hashlib.sha256(text.encode()).hexdigest()[:10]}-{slug(text)[:100]}"


def evidence_of(status: Status) -> Evidence:
    if status in (*PASSING, "fail"):
        return "measured"
    return "built" if status == "built" else "predicted" if status == "incompatible" else "unknown"


def standing_results(ordered: list[Stored]) -> list[Stored]:
    """The one that speaks for the cell first: the worst, so that nothing green hides anything red."""

    def rank(item: Stored) -> tuple[object, ...]:
        return WORST_FIRST.index(item.result.status), item.result.profile == "quick", -item.result.time.timestamp()

    return sorted(current(ordered, apart=("driver",)), key=rank)


def _status(results: Sequence[Result]) -> Standing:
    """Each host and driver is taken at its worst. A build contradicts only a failure that came before any device."""
    of_host = {(result.host, result.driver): result for result in reversed(results)}
    measured = {result.status for result in of_host.values() if evidence_of(result.status) == "measured"}
    fails_to_build = any(result.status == "fail" and not result.profile for result in of_host.values())
    builds = any(result.status == "built" for result in of_host.values())
    return "disagree" if len(measured) > 1 or (fails_to_build and builds) else results[0].status


def _remarks(result: Result) -> Iterator[str]:
    if result.status == "partial":
        broken = (check.feature or check.name for check in result.checks if check.outcome == "failed")
        yield f"broken: {', '.join(dict.fromkeys(broken))}"
    elif may_be_a_failure(result):
        yield IN_DOUBT
    elif result.stage and result.status in ("fail", "error"):
        yield f"at {result.stage}" + ", as expected" * (result.expect == result.status)
    if result.status == "fail" and not result.profile and not result.device_name and not result.cards:
        yield "before any device"
    if result.status in PASSING:
        if result.profile == "quick" or result.weights == "seeded":
            yield "quick profile: a small model" if result.profile == "quick" else "seeded weights"
        if skipped := sum(check.outcome == "skipped" and not check.feature for check in result.checks):
            yield f"{skipped} skipped"
    if contradicts(result):
        yield f"was predicted {result.prediction}"
    if result.declared.get("torch") == NO_TORCH and result.runner:
        yield "own checks only"


def _speed(benchmark: Benchmark, result: Result) -> Speed:
    cost = result.price and result.price * (1 if PLUS in result.device else result.count)
    return Speed(
        **benchmark.model_dump(include=set(Speed.model_fields)),
        tokens_per_second_per_price=benchmark.speed / cost if cost else None,
        disturbed=bool(benchmark.other_use),
    )


def outcome_of(result: Result) -> Outcome:
    finding = result.findings[0] if result.findings and result.status not in ("pass", "built") else None
    timed = {one.name: one for one in result.benchmarks if result.status in PASSING}
    is_sound = result.status in (*PASSING, "built")
    return Outcome(
        **result.model_dump(include=set(Outcome.model_fields)),
        evidence=evidence_of(result.status),
        remarks=list(_remarks(result)),
        cause=finding.cause if finding else None,
        fix=finding.fix if finding else None,
        speeds=[_speed(timed[name], result) for name in RANKED if name in timed],
        matrix=matrix_for(result) if is_sound else None,
        commands=commands_for(result) if is_sound else {},
    )


def entry_of(standing: Sequence[Stored]) -> Entry:
    results = [item.result for item in standing]
    first, name = results[0], file_name(results[0].id)
    return Entry(
        **first.model_dump(include=set(Entry.model_fields) - {"status"}),
        status=_status(results),
        evidence=evidence_of(first.status),
        page=f"cells/{name}.html",
        badge=f"badges/cells/{name}.svg",
        results=[outcome_of(result) for result in results],
    )
