"""A process on each card, driven and timed from outside: a stuck collective cannot be interrupted from within."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Callable, TypeVar

import pytest

from .attention import switch
from .backends import load_backend
from .endings import describe_exit
from .job import Job
from .journal import Journal
from .rank import Rank

T = TypeVar("T")


def serve(job: Job, index: int, meeting_place: str, avoided: list[str], pipe: Connection) -> None:
    faulthandler.enable()
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, chain=True)
    switch(dict.fromkeys(avoided, False))
    rank = Rank(job, index, meeting_place)
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            os._exit(0)  # a process group's own teardown can hang
        try:
            pipe.send((None, method(rank, *arguments)))
        except Exception as error:
            traceback.print_exc()
            pipe.send((f"{type(error).__name__}: {error}", None))


class Ranks:
    def __init__(self, job: Job, journal: Journal) -> None:
        self.job, self.journal = job, journal
        self.backends = [load_backend(str(job.backend), index, len(job.cards)) for index in range(len(job.cards))]
        self.processes: dict[Any, Any] = {}  # by their pipes
        self.folder = tempfile.TemporaryDirectory()
        self.avoided: list[str] = []

    def avoid(self, kernels: list[str]) -> None:
        """Switch these attention kernels off in every process from now on, also in one that replaces another."""
        self.close()
        self.avoided = kernels

    def why_no_collectives(self) -> str | None:
        return next(filter(None, (backend.why_no_collectives() for backend in self.backends)), None)

    def require_collectives(self) -> None:
        reason = self.why_no_collectives()
        if reason or self.journal.find("stuck"):
            pytest.skip(reason or "not tried after the cards hung")

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        meeting_place = (Path(tempfile.mkdtemp(dir=self.folder.name)) / "store").as_posix()
        for index in range(len(self.backends)):
            ours, theirs = context.Pipe()
            arguments = self.job, index, meeting_place, self.avoided, theirs
            self.processes[ours] = context.Process(target=serve, args=arguments)
            self.processes[ours].start()
            theirs.close()

    def call(self, method: Callable[..., T], *arguments: object, limit: float = float("inf")) -> list[T]:
        """Each rank's answer to a method of Rank. After any trouble, the next call gets new processes."""
        if not self.processes:
            self._start()
        limit = min(limit, 0.8 * self.job.check_seconds)  # before the supervisor, which cannot say who was stuck
        deadline, pipes, answers = time.monotonic() + limit, list(self.processes), dict[int, T]()
        try:
            for pipe in pipes:
                with suppress(OSError):  # its death is read below
                    pipe.send((method, arguments))
            while len(answers) < len(pipes):
                waiting = [index for index in range(len(pipes)) if index not in answers]
                ready = wait([pipes[index] for index in waiting], max(0, deadline - time.monotonic()))
                if not ready:
                    self.journal.write("stuck")
                    cards = " and ".join(f"card {index}" for index in waiting)
                    pytest.fail(f"it hung: no answer from {cards} within the time limit of {limit:g} s", pytrace=False)
                index = pipes.index(ready[0])
                answers[index] = self._receive(index)
        except BaseException:
            self.stop()
            raise
        return [answers[index] for index in range(len(pipes))]

    def _receive(self, index: int) -> Any:
        pipes = list(self.processes)
        try:
            error, answer = pipes[index].recv()
        except (EOFError, OSError):
            error, answer = "the process stopped answering", None
        if error is None:
            return answer
        # A rank that dies makes the others raise, and its death is the cause.
        wait([process.sentinel for process in self.processes.values()], 1)
        for other, process in enumerate(self.processes.values()):
            process.join(0.1)
            if process.exitcode is not None:
                raise RuntimeError(f"on card {other}, {describe_exit(process.exitcode)}")
        raise RuntimeError(f"on card {index}, {error}")

    def stop(self) -> None:
        for process in self.processes.values():
            process.terminate()  # it prints where it is
        self.close()

    def close(self) -> None:
        for pipe in self.processes:
            pipe.close()
        for process in self.processes.values():
            process.join(2)
            process.kill()
        self.processes = {}
