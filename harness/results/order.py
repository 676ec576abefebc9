"""Which of a cell's results came later. What each says that it follows comes first, and clocks only after that."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from harness.domain.result import Result
from harness.results.store import Stored

CLOCK_SLACK = timedelta(minutes=10)
SOUND = ("pass", "workaround", "built")


def _moment(result: Result, now: datetime) -> datetime:
    """Where a clock was wrong, bad news counts as late as it may have come, and good news as early."""
    if result.status not in SOUND:
        return max([result.time, *result.follows])
    return result.time if result.time <= now + CLOCK_SLACK else datetime.min.replace(tzinfo=UTC)


def _without_copies(items: list[Stored]) -> list[Stored]:
    """Results of one moment go by their content, so that no file's name or folder matters."""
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


def _of_one_cell(items: list[Stored], now: datetime) -> list[Stored]:
    """From the end: each time, the latest result that none of the rest follows."""
    waiting = sorted(_without_copies(items), key=lambda item: _moment(item.result, now))
    followers = Counter(time for item in waiting for time in item.result.follows)
    backwards = []
    while waiting:
        free = (place for place in reversed(range(len(waiting))) if not followers[waiting[place].result.time])
        backwards.append(waiting.pop(next(free, -1)))
        followers.subtract(backwards[-1].result.follows)
    return backwards[::-1]


def in_order(stored: Iterable[Stored]) -> list[Stored]:
    """Cell by cell, each one's oldest first. A result that was copied counts once."""
    cells: dict[str, list[Stored]] = {}
    for item in stored:
        cells.setdefault(item.result.id, []).append(item)
    now = datetime.now(UTC)
    return [item for _, items in sorted(cells.items()) for item in _of_one_cell(items, now)]
