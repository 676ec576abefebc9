"""A cell against its baseline, speed apart: has its status or any check got worse?"""

from collections.abc import Callable

from harness.domain.comparison import Change
from harness.domain.result import EVIDENCE, PASSING, Result
from harness.domain.workload import checked_version

NAMED = 5  # checks in one reason


def unlike(base: Result, new: Result, version: Callable[[str | None], str | None]) -> list[str]:
    """What keeps two results from comparing. `version` picks the workload's version that matters to the caller."""
    names = {"device_name": "device", "profile": "profile", "weights": "kind of weights"}
    differing = [word for name, word in names.items() if getattr(base, name) != getattr(new, name)]
    return differing if version(base.workload) == version(new.workload) else [*differing, "workload"]


def first_cause(result: Result) -> str:
    return result.findings[0].cause if result.findings else ""


def _worse_checks(base: Result, new: Result) -> list[str]:
    """A skip proves nothing on another device, and other settings ask for other checks."""
    now, is_alike = {check.name: check for check in new.checks}, not unlike(base, new, checked_version)
    asked = [(one.settings.dtype, one.settings.compile, one.settings.checks, bool(one.soak)) for one in (base, new)]
    worse = []
    for name in (check.name for check in base.checks if check.outcome == "passed"):
        if name not in now:
            worse += [f"{name} no longer runs"] * (is_alike and asked[0] == asked[1] and new.status in PASSING)
        elif now[name].outcome == "failed":
            worse.append(f"{name} is now broken")
        elif now[name].outcome == "skipped" and is_alike:
            worse.append(f"{name} is now skipped ({now[name].message})")
    return worse


def judge_status(base: Result, new: Result) -> tuple[Change, str]:
    was_sound, now = base.status in (*PASSING, "built"), f"It was {base.status} and is now {new.status}."
    if new.status == "error":
        return "inconclusive", f"It ended in error, which says nothing about the stack. {first_cause(new)}"
    if base.status not in EVIDENCE:
        return ("new", now) if new.status in EVIDENCE else ("not-comparable", "Neither side has run it.")
    if new.status == "untested":
        return "missing", f"{now} {first_cause(new)}"
    needs_a_device = str(new.stage).partition("[")[0] not in ("import", "libraries", "package")
    if base.status == "built" and new.status == "fail" and new.profile and needs_a_device:
        return "not-comparable", f"{now} The baseline never ran on the device. {first_cause(new)}"
    if was_sound and new.status in ("fail", "incompatible"):
        return "regressed", f"{now} {first_cause(new)}"
    if was_sound and new.is_mended and not base.is_mended:
        return "regressed", first_cause(new)
    if worse := _worse_checks(base, new):
        more = f"; and {len(worse) - NAMED} more" * (len(worse) > NAMED)
        return "regressed", f"{'; '.join(worse[:NAMED])}{more}."
    if base.status == new.status == "fail":
        return "unchanged", "It still fails."
    if new.status == "incompatible" or ((new.status == "built") != (base.status == "built") and was_sound):
        return "not-comparable", now
    if base.status == "fail" and (new.status in PASSING or not base.profile):
        return "improved", now
    if new.status != "built" and (differing := unlike(base, new, checked_version)):
        return "not-comparable", f"The two differ in {' and '.join(differing)}."
    if base.status == new.status:
        return "unchanged", f"It is still {new.status}."
    if (base.status, new.status) == ("pass", "partial"):
        return "regressed", f"{now} {first_cause(new)}"
    return "improved" if base.status == "partial" else "not-comparable" if base.status == "fail" else "unchanged", now
