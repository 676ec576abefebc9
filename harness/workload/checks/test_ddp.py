"""Training on all the cards, against one card at the same total batch."""

from __future__ import annotations

import numpy as np
import pytest

from ..judge import Judge
from ..rank import Rank
from ..ranks import Ranks
from ..subject import Subject


@pytest.mark.check("ddp")
def test_ddp_agrees_with_one_card(ranks: Ranks, subjects: list[Subject], precision: str, judge: Judge) -> None:
    ranks.require_collectives()
    for subject in subjects:
        alone = ranks.call(Rank.train, subject.profile, subject.weights, precision, False)[0]
        runs = ranks.call(Rank.train, subject.profile, subject.weights, precision, True)
        together = {**runs[0], "losses": np.mean([run["losses"] for run in runs], 0)}
        judge.of(subject).compared_with("one card at the same total batch").whole_run(together, alone)
        # Every card applies the same sum, so only the optimizer's own rounding may differ.
        replicas = judge.of(subject).in_precision("fp32").compared_with("card 0")
        for card, run in enumerate(runs):
            replicas.close(f"the gradients on card {card}", run["gradients"], runs[0]["gradients"])
            replicas.training({**together, "updates": run["updates"]}, together)
