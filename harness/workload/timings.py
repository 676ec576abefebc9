"""A pytest plugin that saves the timings which the user's checks take with pytest-benchmark."""

from __future__ import annotations

import sys
from collections.abc import Generator
from pathlib import PurePosixPath

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from .job import Job
from .others import OtherWork
from .recorder import Recorder

KEPT_ROUNDS = 51  # odd, so that the median is one of them
SHORTEST_SECONDS = 1e-9  # a coarse timer can give none at all


def prefix_of(job: Job, file: str) -> str:
    """How the names of a file's benchmarks start. Its folder tells it from another of the same name."""
    name = PurePosixPath(file).name
    return f"{file if sum(PurePosixPath(other).name == name for other in job.checks) > 1 else name}::"


def thinned(rounds: list[float]) -> list[float]:
    """A quick function has 100,000 rounds. Evenly spaced quantiles keep their median."""
    if len(rounds) <= KEPT_ROUNDS:
        return rounds
    ordered = sorted(rounds)
    return [ordered[(2 * place + 1) * len(ordered) // (2 * KEPT_ROUNDS)] for place in range(KEPT_ROUNDS)]


class Timings:
    def __init__(self, job: Job, precision: str, recorder: Recorder) -> None:
        self._job, self._precision, self._recorder = job, precision, recorder
        self._prefix = prefix_of(job, recorder.group.file)
        self._running: tuple[BenchmarkFixture, OtherWork] | None = None

    def _name(self, nodeid: str) -> str:
        return self._prefix + nodeid.partition("::")[2]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._job.timed_in:
            items[:] = [item for item in items if self._name(item.nodeid) in self._job.own_benchmarks]

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self) -> Generator[None, object, object]:
        value = yield
        if isinstance(value, BenchmarkFixture):
            self._running = value, OtherWork()
            print(f"\n[check] own-benchmark {self._recorder.name}", flush=True)  # the host now watches the card
        return value

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        running, self._running = self._running, None
        if not running or not running[0].stats or self._recorder.outcome != "passed":
            return
        rounds = [max(SHORTEST_SECONDS, seconds) for seconds in running[0].stats.stats.data]
        self._recorder.write(
            "own-benchmark",
            name=self._name(nodeid),
            card=self._recorder.group.card,
            dtype=self._precision,
            seconds=thinned(rounds),
            threads=sys.modules["torch"].get_num_threads() if self._job.has_torch else None,
            **(running[1].facts() if self._job.backend == "cpu" else {}),
        )
