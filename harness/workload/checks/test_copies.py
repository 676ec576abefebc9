"""Direct copies from each card to each other one."""

from __future__ import annotations

import pytest
import torch

from ..answers import array
from ..backends.base import Backend
from ..transfers import SIZES, damage, pattern


@pytest.mark.check("copy")
def test_a_copy_arrives_whole(backends: list[Backend], card_pair: tuple[int, int]) -> None:
    source, target = card_pair
    for size in SIZES:
        sent = pattern(source, size)
        arrived = torch.zeros(size, device=backends[target].device)  # reused memory could hold the pattern already
        arrived.copy_(torch.tensor(sent).to(backends[source].device))
        fault = damage(array(arrived), sent)
        if fault:
            pytest.fail(f"the copy from {source} to {target} is corrupt: {fault}", pytrace=False)
