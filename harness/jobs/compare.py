"""`compare`: gate on what has got worse between two output folders."""

from pathlib import Path

from harness.domain.comparison import Gate
from harness.domain.options import Options
from harness.matrix.load import load_flags
from harness.results.comparison import compare_results
from harness.results.pairing import baselines, newest
from harness.results.store import load_given


def compare(base: Path | str, new: Path | str, *, threshold: float | str | None = None) -> Gate:
    """A verdict for each cell and benchmark. `threshold` is the least slowdown that counts: 0.05 or "5%"."""
    share = load_flags(Options(threshold=threshold)).threshold
    before, after = load_given(Path(base)), load_given(Path(new))
    return compare_results(baselines(before), newest(after), share, [item.result for item in after])
