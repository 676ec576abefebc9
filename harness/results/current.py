"""A cell's current results. The site, `compare`, `--resume`, `push` and training all take them from here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from harness.domain.result import EVIDENCE, PASSING, Result
from harness.results.architectures import CHECK
from harness.results.order import in_order
from harness.results.store import UNREAD, Stored, may_be_a_failure


def _ran(result: Result) -> bool:
    """On its device, and not only as far as a build goes. A `torch: none` cell has no profile."""
    is_of_a_run = result.driver or (result.run and result.run.command == "run")
    return bool(result.profile or result.status in PASSING or (result.workload and is_of_a_run))


def _replaces(new: Result, old: Result, apart: Sequence[str]) -> bool:
    """A failure replaces every pass. Otherwise a result replaces builds, and those of its own profile."""
    if may_be_a_failure(new):  # a file that cannot be read may be any host's
        return old.status != "fail" and (new.stage == UNREAD or new.host == old.host)
    if may_be_a_failure(old):
        return new.status != "built" and (old.stage == UNREAD or new.host == old.host)
    if new.host != old.host:
        return False
    if "driver" in apart and _ran(new) and _ran(old) and len({new.driver, old.driver} - {None}) == 2:
        return False
    if new.status == "fail" and new.stage != CHECK and old.status != "fail":
        return True
    if "runner" in apart and new.runner != old.runner and old.status != "fail":
        return False
    if not _ran(old):
        return True
    return new.status != "built" and (new.profile, new.weights) == (old.profile, old.weights)


@dataclass
class Standing:
    """One cell's state, as its results are added in their order."""

    apart: Sequence[str] = ()  # "driver", "runner": evidence from one does not replace that from another
    evidence: list[Stored] = field(default_factory=list)  # and what may be a failure, in the place of passes
    since: dict[str, Stored] = field(default_factory=dict)  # by host: a later result that shows nothing of the stack

    def add(self, item: Stored) -> None:
        new = item.result
        if new.status not in EVIDENCE and not may_be_a_failure(new):
            self.since.pop(new.host, None)  # so that the newest is the last
            self.since[new.host] = item
            return
        self.evidence = [old for old in self.evidence if not _replaces(new, old.result, self.apart)]
        is_outranked = any(old.result.host == new.host or old.result.stage == UNREAD for old in self.evidence)
        if is_outranked and (new.status == "built" or new.stage == CHECK):  # a run outranks a wheel's list
            return
        self.evidence.append(item)
        # Another host may have taken the cell over from one in trouble.
        self.since = {
            host: old for host, old in self.since.items() if host != new.host and old.result.status != "error"
        }

    def shown(self) -> list[Stored]:
        """The evidence, else the newest result. An error counts too if the settings have changed since the evidence."""
        others = list(self.since.values())
        if not self.evidence:  # another host's `untested` says less than a prediction
            return ([item for item in others if item.result.status != "untested"] or others)[-1:]

        def is_news(new: Result) -> bool:
            own = [old.result.settings for old in self.evidence if old.result.host == new.host]
            return new.status == "error" and bool(own) and new.settings not in own

        return [*self.evidence, *(item for item in others if is_news(item.result))]

    def last_words(self) -> list[Stored]:
        """Each host's evidence, unless it has had an error since, or could no longer try the cell."""
        if doubts := [item for item in self.evidence if may_be_a_failure(item.result)]:
            return doubts

        def is_overtaken(old: Result) -> bool:
            later = self.since[old.host].result if old.host in self.since else None
            return later is not None and (not later.profile or old.profile in (None, later.profile))

        words = [*(item for item in self.evidence if not is_overtaken(item.result)), *self.since.values()]
        return [item for item in words if item.result.status != "untested"] or words


def _standings(stored: Iterable[Stored], apart: Sequence[str] = ()) -> Iterator[Standing]:
    for _, items in groupby(in_order(stored), lambda item: item.result.id):
        standing = Standing(apart)
        for item in items:
            standing.add(item)
        yield standing


def current(stored: Iterable[Stored], apart: Sequence[str] = ()) -> list[Stored]:
    """What is known of each cell, oldest first: the newest evidence for each host and profile."""
    return [item for standing in _standings(stored, apart) for item in standing.shown()]


def last_words(stored: Iterable[Stored]) -> list[Result]:
    """The same, for judging a run: here an error is not hidden by an earlier pass."""
    return [item.result for standing in _standings(stored) for item in standing.last_words()]
