"""Fixtures for our checks and the user's. torch is imported late, so that its import can be a check."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .distributions import named
from .job import Job
from .journal import RESTART
from .recorder import Recorder

if TYPE_CHECKING:
    import torch

    from .backends.base import Backend
    from .fast_paths import FastPaths
    from .judge import Judge
    from .ranks import Ranks
    from .subject import Subject

DEVICE_TYPES = {"rocm": "cuda"}
DTYPE_NAMES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class Fixtures:
    """What the user's checks get."""

    def __init__(self, job: Job, precision: str, recorder: Recorder) -> None:
        self._job, self._precision, self._recorder, self._group = job, precision, recorder, recorder.group
        self._has_card = job.has_torch and job.backend is not None and not self._group.in_ranks

    def _backends(self) -> list[Backend]:
        from .backends import load_backend

        count = len(self._job.cards)
        return [load_backend(str(self._job.backend), index, count) for index in range(count)]

    def _backend(self) -> Backend:
        return self._backends()[self._group.card or 0]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """Also for a check that takes no fixture, so that `.cuda()` means the card that it is reported on."""
        if self._has_card and self._group.is_the_users:
            self._backend().prepare(self._precision)

    def pytest_runtest_logfinish(self) -> None:
        """After some errors a GPU fails every later call, which must not be blamed on the next check."""
        if self._has_card and self._recorder.outcome == "failed":
            try:
                for backend in self._backends():
                    backend.synchronize()
            except Exception:
                print(self._recorder.message, flush=True)
                os._exit(RESTART)

    @pytest.fixture(scope="session")
    def precision(self) -> str:
        return self._precision

    @pytest.fixture(scope="session")
    def device(self) -> torch.device | str:
        if self._job.has_torch:
            return self._backend().device
        name = str(self._job.backend)
        return name if name == "cpu" else f"{DEVICE_TYPES.get(name, name)}:0"

    @pytest.fixture(scope="session")
    def dtype(self) -> torch.dtype | str:
        if not self._job.has_torch:
            return DTYPE_NAMES[self._precision]
        from .backends.base import DTYPES

        return DTYPES[self._precision]


class OwnFixtures(Fixtures):
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "card_pair" in metafunc.fixturenames:
            pairs = list(permutations(range(len(self._job.cards)), 2))
            metafunc.parametrize("card_pair", pairs, ids=[f"{source}-to-{target}" for source, target in pairs])
        if "package" in metafunc.fixturenames:
            metafunc.parametrize("package", list(named(self._job.packages)))

    @pytest.fixture
    def job(self) -> Job:
        return self._job

    @pytest.fixture
    def recorder(self) -> Recorder:
        return self._recorder

    @pytest.fixture
    def backend(self) -> Iterator[Backend]:
        backend = self._backend()
        backend.prepare(self._precision)
        if self._precision == "tf32" and not backend.computes_in_tf32():
            if self._job.dtype == "tf32":
                pytest.fail("the cell asks for tf32, but this stack computes in fp32 here")
            pytest.skip("this stack computes in fp32 even when TF32 is allowed")
        yield backend
        backend.synchronize()  # so that a late error belongs to this check
        gc.collect()  # a small card has no room for two checks' models

    @pytest.fixture
    def fast(self, backend: Backend) -> Iterator[FastPaths]:
        """Broken attention kernels are off meanwhile."""
        from .attention import switched
        from .fast_paths import FastPaths

        paths = FastPaths(self._job, self._recorder.journal, backend, self._precision)
        with switched(dict.fromkeys(paths.broken_kernels, False)):
            yield paths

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
    def subject(self) -> Subject:
        from .subject import load_subject

        return load_subject(self._job.profile, Path(self._job.weights) if self._job.weights else None)

    @pytest.fixture
    def subjects(self, subject: Subject) -> list[Subject]:
        """Rounding in a large model can hide a fault, so the small one is always judged too."""
        from .subject import load_subject

        small, backend = load_subject("quick", None), self._backend()
        # A CPU that emulates half precision takes minutes for one step of the large model.
        fast = backend.device_type != "cpu" or self._precision in ("fp32", self._job.dtype, backend.native_precision())
        return [small, subject] if fast and subject is not small else [small]

    @pytest.fixture
    def judge(self) -> Judge:
        from .judge import Judge

        return Judge(self._recorder, self._precision, self._backend().backward_precision(self._precision))
