"""`compare`: gate on what has got worse between two output folders."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness.domain.comparison import Gate
from harness.domain.errors import InputError
from harness.domain.options import Options
from harness.matrix.load import load_flags
from harness.results.comparison import compare_results
from harness.results.current import last_words
from harness.results.leftovers import leftovers
from harness.results.order import in_order
from harness.results.pairing import baselines
from harness.results.store import load_given


def compare(
    base: Path | str, new: Path | str, *, threshold: float | str | None = None, only: Sequence[str] = ()
) -> Gate:
    """A verdict for each cell and benchmark. `threshold` is the least slowdown that counts: 0.05 or "5%"."""
    share, patterns = load_flags(Options(threshold=threshold)).threshold, [only] if isinstance(only, str) else only
    before, after = load_given(Path(base)), load_given(Path(new))
    for pattern in patterns:
        if not any(fnmatchcase(item.result.id, pattern.lower()) for item in (*before, *after)):
            fix = f"It must match a whole id, such as {after[0].result.id}; use * for the rest."
            raise InputError(f"--only: `{pattern}` matches no cell on either side.", fix)
    outdated = leftovers([item.result for item in in_order(after)])
    return compare_results(baselines(before), last_words(after), share, patterns, outdated)
