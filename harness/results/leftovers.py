"""Results that an earlier run left in a folder, of cells that a later run no longer had."""

from collections.abc import Sequence

from harness.domain.result import Result

Batch = dict[str, tuple[int, Result]]  # one run's results by cell, each with its place in the order


def _outdates(later: Batch, earlier: Batch) -> bool:
    """Whether it took the same matrix again. Commands for other cells may share a folder."""
    new, old = (next(iter(batch.values()))[1] for batch in (later, earlier))
    if not new.run or (old.run and old.run.command != new.run.command):
        return False
    if shared := later.keys() & earlier.keys():
        return all(later[cell][0] > earlier[cell][0] for cell in shared)
    return old.run is not None and old.run.source == new.run.source and new.run.id > old.run.id


def _drops(later: Batch, old: Result) -> bool:
    """Whether it would have run that cell, had it still been there. `auto` gives each host other cells."""
    results = [result for _, result in later.values()]
    records = [result.run.spared for result in results if result.run and result.run.spared is not None]
    is_same_place = any(new.host == old.host or (new.device, new.driver) == (old.device, old.driver) for new in results)
    if old.status == "fail" and any(new.run and old.run and new.run.source != old.run.source for new in results):
        return False  # narrower flags do not take a failure back
    return old.id not in later and is_same_place and bool(records) and old.id not in records[0]


def leftovers(ordered: Sequence[Result]) -> set[str]:
    """The ids of the cells that have only such results."""
    runs: dict[str | None, Batch] = {}
    for place, result in enumerate(ordered):
        runs.setdefault(result.run.id if result.run else None, {})[result.id] = place, result
    kept = set[str]()
    for earlier in runs.values():
        later = [batch for batch in runs.values() if batch is not earlier and _outdates(batch, earlier)]
        kept |= {cell for cell, (_, old) in earlier.items() if not any(_drops(batch, old) for batch in later)}
    return {result.id for result in ordered} - kept
