"""The compiled training step against the eager one."""

from __future__ import annotations

import pytest

from ..answers import training
from ..backends.base import Backend
from ..judge import Judge
from ..subject import Subject
from ..training import Trainer


@pytest.mark.check("compile")
def test_compiled_agrees_with_eager(backend: Backend, subjects: list[Subject], precision: str, judge: Judge) -> None:
    for subject in subjects:
        batch = subject.check_batch().to(backend.device)
        eager = training(Trainer(subject.model().to(backend.device), backend, precision), batch)
        backend.release_memory()
        compiled = training(Trainer(subject.model().to(backend.device), backend, precision, compiled=True), batch)
        judge.of(subject).compared_with("eager").whole_run(compiled, eager)
        backend.release_memory()
