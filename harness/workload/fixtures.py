"""Fixtures for our checks and the user's. torch is imported late, so that its import can be a check."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .job import Job
from .recorder import Recorder

if TYPE_CHECKING:
    import torch

    from .backends.base import Backend
    from .subject import Subject


class Fixtures:
    def __init__(self, job: Job, recorder: Recorder) -> None:
        self._job, self._recorder = job, recorder
        self._subject: Subject | None = None

    def _backend(self) -> Backend:
        from .backends import load_backend

        return load_backend(str(self._job.backend))

    def _precision(self) -> str:
        return self._job.dtype or self._backend().native_precision()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "each_precision" in metafunc.fixturenames:
            # fp32 always: only its tolerance is tight enough to show a small fault.
            metafunc.parametrize("each_precision", list(dict.fromkeys(["fp32", self._precision()])))

    @pytest.fixture
    def job(self) -> Job:
        return self._job

    @pytest.fixture
    def recorder(self) -> Recorder:
        return self._recorder

    @pytest.fixture
    def backend(self) -> Iterator[Backend]:
        backend = self._backend()
        backend.prepare()
        backend.seed(0)
        yield backend
        gc.collect()  # a small card has no room for two checks' models

    @pytest.fixture
    def precision(self) -> str:
        return self._precision()

    @pytest.fixture
    def device(self, backend: Backend) -> torch.device:
        return backend.device

    @pytest.fixture
    def dtype(self, precision: str) -> torch.dtype:
        from .backends.base import DTYPES

        return DTYPES[precision]

    @pytest.fixture
    def subject(self) -> Subject:
        from .subject import Subject

        if self._subject is None:
            self._subject = Subject(self._job.profile, Path(self._job.weights) if self._job.weights else None)
        return self._subject
