"""Which of the stored results stand for today."""

from harness.domain.result import EVIDENCE, Result
from harness.results.architectures import CHECK
from harness.results.store import Stored


def _replaces(new: Result, old: Result) -> bool:
    """A failure replaces every pass. Otherwise a result replaces builds, and those of its own profile."""
    return (
        (new.status == "fail" and new.stage != CHECK and old.status != "fail")
        or old.profile is None
        or (new.profile, new.weights) == (old.profile, old.weights)
    )


def latest(stored: list[Stored]) -> list[Stored]:
    """From results in time order: each cell's newest evidence per host and profile, else its newest result."""
    evidence: dict[tuple[str, str], list[Stored]] = {}
    otherwise: dict[str, Stored] = {}
    for item in stored:
        new = item.result
        if new.status not in EVIDENCE:
            old = otherwise.get(new.id, item).result
            if not (new.status == "untested" and old.status == "incompatible" and old.host != new.host):
                otherwise[new.id] = item
            continue
        standing = evidence.get((new.id, new.host), [])
        kept = [old for old in standing if not _replaces(new, old.result)]
        adds_nothing = (new.status == "built" or new.stage == CHECK) and bool(kept)  # a run outranks a wheel's list
        evidence[new.id, new.host] = kept if adds_nothing else [*kept, item]
    measured = {cell for cell, _ in evidence}
    shown = [item for items in evidence.values() for item in items]
    return shown + [item for cell, item in otherwise.items() if cell not in measured or _is_news(item, evidence)]


def _is_news(item: Stored, evidence: dict[tuple[str, str], list[Stored]]) -> bool:
    """An error under settings that were changed since the evidence: that evidence does not speak for them."""
    new, standing = item.result, [old.result for old in evidence.get((item.result.id, item.result.host), [])]
    changed = all(old.time < new.time and old.settings != new.settings for old in standing)
    return new.status == "error" and bool(standing) and changed
