"""NCCL, RCCL, MCCL or gloo, with a process on each card."""

from __future__ import annotations

import pytest

from ..job import Job
from ..rank import Rank
from ..ranks import Ranks
from ..transfers import SIZES

LIMIT_SECONDS = 120  # a healthy one takes seconds, and a hang here can take the host down


@pytest.mark.check("all-reduce")
def test_all_reduce_sums_every_card(ranks: Ranks) -> None:
    ranks.require_collectives()
    for size in SIZES:
        for card, fault in enumerate(ranks.call(Rank.all_reduce, size, limit=LIMIT_SECONDS)):
            if fault:
                pytest.fail(f"the all-reduce is wrong on card {card}: {fault}", pytrace=False)


@pytest.mark.check("broadcast")
def test_each_card_reaches_every_other(job: Job, ranks: Ranks) -> None:
    ranks.require_collectives()
    for source in range(len(job.cards)):
        for size in SIZES:
            for target, fault in enumerate(ranks.call(Rank.broadcast, source, size, limit=LIMIT_SECONDS)):
                if fault:
                    pytest.fail(f"the copy from {source} to {target} is corrupt in a broadcast: {fault}", pytrace=False)
