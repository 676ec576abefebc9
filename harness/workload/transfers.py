"""Data to send between cards, and words for how it arrived."""

from __future__ import annotations

import numpy as np

from .answers import Array

SIZES = (1, 1000, 4_000_003)  # libraries pick a transport and a protocol by size


def pattern(card: int, size: int) -> Array:
    """Whole numbers, so that sums are exact in any order. None is zero, and each card has its own."""
    return np.random.RandomState(card).randint(1, 1 << 16, size).astype(np.float32)


def damage(found: Array, wanted: Array) -> str | None:
    wrong = found != wanted
    if not wrong.any():
        return None
    kind = "as zeros" if not found[wrong].any() else "as NaN" if np.isnan(found[wrong]).all() else "changed"
    return f"{wrong.sum():,} of {wanted.size:,} values arrived {kind}"
