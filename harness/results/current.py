"""Which of a cell's results came later, and which still count.

The site, `compare`, `--resume`, `push` and training all take their results from here.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count

from harness.advice.prediction import CODE_CHECK
from harness.model.result import EVIDENCE, PASSING, Result
from harness.results.store import UNREAD, Stored, may_be_a_failure, place_of
from harness.workload.manifest import SWEPT, sweep_seed

CLOCK_SLACK = timedelta(minutes=10)
SOUND = ("pass", "workaround", "built")  # the statuses that show no fault


def current(stored: Iterable[Stored], apart: Sequence[str] = ()) -> list[Stored]:
    """Return what is known of each cell, oldest first: the newest evidence for each host and profile."""
    return [item for cell in by_cell(stored) for item in current_of(cell, apart)]


def current_of(ordered: Sequence[Stored], apart: Sequence[str] = ()) -> list[Stored]:
    """Return what is known of one cell, from its results in order."""
    return [item for own in by_place(ordered) for item in CellState(own, apart).current()]


def latest_results(stored: Iterable[Stored]) -> list[Result]:
    """Return the results by which a run is judged. Unlike in `current`, an earlier pass does not hide an error."""
    return [item.result for cell in by_cell(stored) for own in by_place(cell) for item in CellState(own).latest()]


def by_place(ordered: Iterable[Stored]) -> list[list[Stored]]:
    """Split a cell's results, since no card of a fleet speaks for another. Results without a place stay together."""
    places: dict[tuple[str, int] | None, list[Stored]] = {}
    for item in ordered:
        places.setdefault(place_of(item.result), []).append(item)
    return list(places.values())


def representatives(stored: Sequence[Stored]) -> list[Stored]:
    """Return the results, but of a fleet's only the current one of median speed for each cell, driver and status.

    The nodes that did not run count only if none did. A result that may be a failure hides the cell's passes.
    """
    alike: dict[tuple[str, str | None, str], list[Stored]] = {}
    for item in current((item for item in stored if item.result.place), apart=("driver",)):
        alike.setdefault((item.result.id, item.result.driver, item.result.status), []).append(item)
    have_run = {cell for cell, _, status in alike if status in EVIDENCE}
    doubts = {item.result.id: item for items in alike.values() for item in items if may_be_a_failure(item.result)}
    kept = []
    for (cell, _, status), items in alike.items():
        typical = sorted(items, key=lambda item: [one.speed for one in item.result.benchmarks])[len(items) // 2]
        is_news = status in EVIDENCE or cell not in have_run or typical.result.ruled_out_by == "driver"
        if status == "fail" or (is_news and cell not in doubts):
            kept.append(typical)
    return [*(item for item in stored if not item.result.place), *kept, *doubts.values()]


def by_cell(stored: Iterable[Stored]) -> list[list[Stored]]:
    """Return each cell's results, oldest first, in the order of the ids. A result that was copied counts once.

    A result is later than those that it says it `follows`. Clocks decide only between folders that never met.
    """
    cells: dict[str, list[Stored]] = {}
    for item in stored:
        cells.setdefault(item.result.id, []).append(item)
    now = datetime.now(UTC)
    return [_order_cell(cells[cell], now) for cell in sorted(cells)]


def _order_cell(items: list[Stored], now: datetime) -> list[Stored]:
    """Order one cell's results from the end, each time taking the latest that none of the rest follows."""
    waiting = sorted(_without_copies(items), key=lambda item: _cautious_time(item.result, now))
    followers = Counter(time for item in waiting for time in item.result.follows)
    backwards = []
    while waiting:
        free = (place for place in reversed(range(len(waiting))) if not followers[waiting[place].result.time])
        backwards.append(waiting.pop(next(free, -1)))
        followers.subtract(backwards[-1].result.follows)
    return backwards[::-1]


def _cautious_time(result: Result, now: datetime) -> datetime:
    """Return the time to sort by. With a wrong clock, a failure counts as late as it can be, and a pass as early."""
    if result.status not in SOUND:
        return max([result.time, *result.follows])
    return result.time if result.time <= now + CLOCK_SLACK else datetime.min.replace(tzinfo=UTC)


def _without_copies(items: list[Stored]) -> list[Stored]:
    """Drop copies, and sort results of the same time by content, so that no file's name or folder matters."""
    moments: dict[tuple[object, ...], list[Stored]] = {}
    for item in items:
        moments.setdefault((item.result.time, item.result.status not in SOUND, item.result.host), []).append(item)
    ordered = []
    for _, equals in sorted(moments.items()):
        if len(equals) > 1:  # of two copies, the one with the log is kept
            copies = {item.result.model_dump_json(): item for item in sorted(equals, key=lambda item: item.log())}
            equals = [copies[content] for content in sorted(copies)]
        ordered += equals
    return ordered


class CellState:
    """What is known of one cell, as its results are added in order."""

    def __init__(self, ordered: Iterable[Stored] = (), apart: Sequence[str] = ()) -> None:
        self.apart = apart  # "driver", "runner": evidence from one does not replace that from another
        # By host, and then by the order of arrival. What may be a failure takes the place of passes.
        self._evidence: dict[str, dict[int, Stored]] = {}
        self._with_unread: set[str] = set()
        self._arrivals = count()
        self.since: dict[str, Stored] = {}  # by host: a later result that shows nothing of the stack
        for item in ordered:
            self.add(item)

    @property
    def evidence(self) -> list[Stored]:
        return [item for _, item in sorted(pair for own in self._evidence.values() for pair in own.items())]

    def add(self, item: Stored) -> None:
        new = item.result
        if new.status not in EVIDENCE and not may_be_a_failure(new):
            self.since.pop(new.host, None)  # so that the newest is the last
            self.since[new.host] = item
            return
        # Only an unreadable file bears on other hosts, and CI may give each of a thousand runs a new one.
        hosts = set(self._evidence) if new.stage == UNREAD else {new.host, *self._with_unread}
        for host in hosts:
            own = self._evidence.get(host, {})
            self._evidence[host] = {at: old for at, old in own.items() if not _replaces(new, old.result, self.apart)}
        left = [old.result for host in hosts for old in self._evidence[host].values()]
        has_run_here = any(old.host == new.host or old.stage == UNREAD for old in left)
        if has_run_here and (new.status == "built" or new.stage == CODE_CHECK):  # a run says more than a build
            return
        self._evidence.setdefault(new.host, {})[next(self._arrivals)] = item
        if new.stage == UNREAD:
            self._with_unread.add(new.host)
        # Errors go too, since this host may have taken the cell over from one in trouble.
        self.since = {
            host: old for host, old in self.since.items() if host != new.host and old.result.status != "error"
        }

    def current(self) -> list[Stored]:
        """Return the evidence and any later error under other settings. Without evidence, return the newest result."""
        others = list(self.since.values())
        if not (evidence := self.evidence):  # another host's `untested` says less than a prediction
            return ([item for item in others if item.result.status != "untested"] or others)[-1:]

        def is_news(new: Result) -> bool:
            if "driver" in self.apart and new.ruled_out_by in ("driver", "os"):  # no other host's pass speaks for it
                return True
            own = [old.result.settings for old in evidence if old.result.host == new.host]
            return new.status == "error" and bool(own) and new.settings not in own

        return [*evidence, *(item for item in others if is_news(item.result))]

    def latest(self) -> list[Stored]:
        """Return each host's evidence, or else its later result if it had an error or could no longer try the cell."""
        if doubts := [item for item in self.evidence if may_be_a_failure(item.result)]:
            return doubts

        def is_overtaken(old: Result) -> bool:
            later = self.since[old.host].result if old.host in self.since else None
            return later is not None and (not later.profile or old.profile in (None, later.profile))

        latest = [*(item for item in self.evidence if not is_overtaken(item.result)), *self.since.values()]
        return [item for item in latest if item.result.status != "untested"] or latest


def _replaces(new: Result, old: Result, apart: Sequence[str]) -> bool:
    """Tell whether `new` takes the place of `old`.

    On its own host, a failure replaces every pass. Any other result replaces builds, and runs of its own profile.
    """
    if may_be_a_failure(new):  # a file that cannot be read may be any host's
        return old.status != "fail" and (new.stage == UNREAD or new.host == old.host)
    if may_be_a_failure(old):
        return new.status != "built" and (old.stage == UNREAD or new.host == old.host)
    if new.host != old.host:
        return False
    if "driver" in apart and _ran(new) and _ran(old) and len({new.driver, old.driver} - {None}) == 2:
        return False
    if new.status == "fail" and new.stage != CODE_CHECK and old.status != "fail":
        return True
    if "runner" in apart and new.runner != old.runner and old.status != "fail":
        return False
    if not _ran(old):
        return True
    if skips_wrong_cases(new, old):
        return False
    return new.status != "built" and (new.profile, new.weights) == (old.profile, old.weights)


def skips_wrong_cases(new: Result, old: Result) -> bool:
    """Tell whether the sweep found `old` wrong, and `new` had another seed, so that it cannot take that back."""
    is_swept_wrong = any(check.feature == SWEPT and check.outcome == "failed" for check in old.checks)
    return is_swept_wrong and old.status == "partial" and sweep_seed(new.settings.env) != sweep_seed(old.settings.env)


def _ran(result: Result) -> bool:
    """Tell whether it ran on its device, and was not only built. A `torch: none` cell has no profile to show that."""
    is_of_a_run = result.driver or (result.run and result.run.command == "run")
    return bool(result.profile or result.status in PASSING or (result.workload and is_of_a_run))


RunResults = dict[str, tuple[int, Result]]  # one run's results by cell, each with its place in the order


def leftovers(stored: Iterable[Stored]) -> set[str]:
    """Return the cells that have results only from earlier runs, and that a later run of the matrix no longer had."""
    ordered = [item.result for cell in by_cell(stored) for item in cell]
    runs: dict[str | None, RunResults] = {}
    for place, result in enumerate(ordered):
        runs.setdefault(result.run.id if result.run else None, {})[result.id] = place, result
    kept = set[str]()
    for earlier in runs.values():
        later = [run for run in runs.values() if run is not earlier and _repeats(run, earlier)]
        kept |= {cell for cell, (_, old) in earlier.items() if not any(_drops(run, old) for run in later)}
    return {result.id for result in ordered} - kept


def _repeats(later: RunResults, earlier: RunResults) -> bool:
    """Tell whether `later` took the same matrix again. Commands for other cells may share a folder."""
    _, new = next(iter(later.values()))
    _, old = next(iter(earlier.values()))
    if not new.run or (old.run and old.run.command != new.run.command):
        return False
    if shared := later.keys() & earlier.keys():
        return all(later[cell][0] > earlier[cell][0] for cell in shared)
    return old.run is not None and old.run.source == new.run.source and new.run.id > old.run.id


def _drops(later: RunResults, old: Result) -> bool:
    """Tell whether `later` lacks that cell although it would have run it. `auto` gives each host other cells."""
    results = [result for _, result in later.values()]
    spared = [result.run.spared for result in results if result.run and result.run.spared is not None]
    is_same_place = any(new.host == old.host or (new.device, new.driver) == (old.device, old.driver) for new in results)
    if old.status == "fail" and any(new.run and old.run and new.run.source != old.run.source for new in results):
        return False  # narrower flags do not take a failure back
    return old.id not in later and is_same_place and bool(spared) and old.id not in spared[0]
