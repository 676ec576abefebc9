"""Fixtures for our checks and the user's. torch is imported late, so that its import can be a check."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .job import Job
from .journal import RESTART
from .recorder import Recorder

if TYPE_CHECKING:
    import torch

    from .backends.base import Backend
    from .judge import Judge
    from .ranks import Ranks
    from .subject import Subject

DEVICE_TYPES = {"rocm": "cuda"}
DTYPE_NAMES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class Fixtures:
    def __init__(self, job: Job, card: int, precision: str, recorder: Recorder) -> None:
        self._job, self._card, self._precision, self._recorder = job, card, precision, recorder

    def _backends(self) -> list[Backend]:
        from .backends import load_backend

        count = len(self._job.cards)
        return [load_backend(str(self._job.backend), index, count) for index in range(count)]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        cards = range(len(self._job.cards))
        if "card_pair" in metafunc.fixturenames and not self._recorder.group.is_the_users:
            pairs = {f"{source}-to-{target}": (source, target) for source in cards for target in cards}
            pairs = {name: pair for name, pair in pairs.items() if len(set(pair)) == 2}
            metafunc.parametrize("card_pair", pairs.values(), ids=list(pairs))

    def pytest_runtest_logfinish(self) -> None:
        """After some errors a GPU fails every later call, which must not be blamed on the next check."""
        if self._recorder.outcome == "failed" and self._job.has_torch and self._job.backend:
            try:
                for backend in self._backends():
                    backend.synchronize()
            except Exception:
                print(self._recorder.message, flush=True)
                os._exit(RESTART)

    @pytest.fixture
    def job(self) -> Job:
        return self._job

    @pytest.fixture
    def recorder(self) -> Recorder:
        return self._recorder

    @pytest.fixture
    def precision(self) -> str:
        return self._precision

    @pytest.fixture
    def backend(self) -> Iterator[Backend]:
        backend = self._backends()[self._card]
        backend.prepare(self._precision)
        yield backend
        backend.synchronize()  # so that a late error belongs to this check
        gc.collect()  # a small card has no room for two checks' models

    @pytest.fixture
    def backends(self, backend: Backend) -> list[Backend]:
        return self._backends()

    @pytest.fixture(scope="session")
    def ranks(self) -> Iterator[Ranks]:
        from .ranks import Ranks

        ranks = Ranks(self._job, self._recorder.journal)
        yield ranks
        ranks.close()

    @pytest.fixture
    def device(self, request: pytest.FixtureRequest) -> torch.device | str:
        if self._job.has_torch:
            backend: Backend = request.getfixturevalue("backend")
            return backend.device
        name = str(self._job.backend)
        return name if name == "cpu" else f"{DEVICE_TYPES.get(name, name)}:0"

    @pytest.fixture
    def dtype(self) -> torch.dtype | str:
        if not self._job.has_torch:
            return DTYPE_NAMES[self._precision]
        from .backends.base import DTYPES

        return DTYPES[self._precision]

    @pytest.fixture
    def subject(self) -> Subject:
        from .subject import load_subject

        return load_subject(self._job.profile, Path(self._job.weights) if self._job.weights else None)

    @pytest.fixture
    def subjects(self, subject: Subject, backend: Backend) -> list[Subject]:
        """Rounding in a large model can hide a fault, so the small one is always judged too."""
        from .subject import load_subject

        small = load_subject("quick", None)
        # A CPU that emulates half precision takes minutes for one step of the large model.
        fast = backend.device_type != "cpu" or self._precision in ("fp32", self._job.dtype, backend.native_precision())
        return [small, subject] if fast and subject is not small else [small]

    @pytest.fixture
    def judge(self) -> Judge:
        from .judge import Judge

        return Judge(self._recorder, self._precision)
