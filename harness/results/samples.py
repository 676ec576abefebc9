"""The statistics of speeds: one figure per process, as logarithms, so that a change is a difference."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FALSE_ALARMS = 1 / 40  # at most, over all the comparisons of a gate together
OVERSIGHTS = 0.05  # at most, of the slowdowns that are called ruled out
TRIMMED, TRIMMED_FROM = 0.2, 7  # a burst of other work ruins a few processes, so the extremes are set aside (Yuen)
LEAST_SPREAD = 0.002  # equal figures are luck, not certainty
USUAL_SPREAD = 0.05  # for advice, when one process on each side tells none
MOST_REPEATS = 1000


def _quantile(freedom: int, level: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return -float(stdtrit(freedom, level))


@dataclass(frozen=True)
class Estimate:
    """Of the logarithm of new / base."""

    change: float
    error: float  # standard
    freedom: int  # 0: the samples tell nothing of their own noise
    spread: float  # such that n processes on each side have an error of spread / sqrt(n)
    is_paired: bool

    def margin(self, level: float) -> float:
        """One-sided: the truth lies further off with that probability."""
        return _quantile(self.freedom, level) * self.error if self.freedom else math.inf

    def repeats_for(self, margin: float, level: float, above: int) -> int:
        """The processes that bring the margin down to that, four times in five."""
        for count in range(max(3, above + 1), MOST_REPEATS):
            freedom = (count - 1) * (1 if self.is_paired else 2)
            if (_quantile(freedom, level) + _quantile(freedom, 0.2)) * self.spread / math.sqrt(count) <= margin:
                return count
        return MOST_REPEATS


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The mean of those kept, the winsorised sum of squares, and how many were kept."""
    cut = int(TRIMMED * len(values)) if len(values) >= TRIMMED_FROM else 0
    kept = sorted(values)[cut : len(values) - cut]
    return (
        statistics.fmean(kept),
        statistics.pvariance([kept[0]] * cut + kept + [kept[-1]] * cut) * len(values),
        len(kept),
    )


def estimate(base: Sequence[float], new: Sequence[float], is_paired: bool) -> Estimate:
    """Student's t, on the ratios of neighbours or on two samples with a pooled variance."""
    logs = [[math.log(speed) for speed in speeds] for speeds in (new, base)]
    groups = [_trimmed(values) for values in ([[a - b for a, b in zip(*logs, strict=True)]] if is_paired else logs)]
    means, squares, counts = zip(*groups, strict=True)
    freedom = sum(counts) - len(counts)
    deviation = max(LEAST_SPREAD, math.sqrt(sum(squares) / freedom)) if freedom else USUAL_SPREAD
    error = deviation * math.sqrt(sum(1 / count for count in counts))
    return Estimate(means[0] - sum(means[1:]), error, freedom, deviation * math.sqrt(len(counts)), is_paired)
