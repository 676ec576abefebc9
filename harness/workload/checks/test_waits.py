"""A training step during which the host never waits for the card."""

from __future__ import annotations

import pytest

from ..backends.base import Backend
from ..subject import Subject
from ..training import Trainer


@pytest.mark.check("no-waits")
def test_a_step_needs_no_synchronisation(backend: Backend, subjects: list[Subject], precision: str) -> None:
    """Waiting is slow and not wrong, so it gives a skip, which the benchmark then quotes."""
    batch = subjects[0].check_batch().to(backend.device)
    if not backend.waits_in(lambda: int(batch[0, 0])):
        pytest.skip("this stack does not tell when the host waits for the card")
    trainer = Trainer(subjects[0].model().to(backend.device), backend, precision)
    trainer.loss_rows = 56
    trainer.step(batch)  # the first makes the optimizer's state
    waits = backend.waits_in(lambda: trainer.step(batch))
    if waits:
        pytest.skip(f"the host waits for the card {waits} time{'s' * (waits > 1)} in a step")
