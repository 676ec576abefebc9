"""Exceptions that reach no test: in a thread, a finalizer, or a future or task that nobody asks."""

from __future__ import annotations

import logging
import sys
import threading
import time
import traceback
from concurrent.futures import Future
from contextlib import ExitStack
from multiprocessing.pool import ApplyResult
from typing import Any

import pytest

# By the warnings that pytest has for them.
IN_A_THREAD, UNRAISABLE = "PytestUnhandledThreadExceptionWarning", "PytestUnraisableExceptionWarning"
FAILURES = (AssertionError, pytest.fail.Exception)  # libraries drop a future's other errors on purpose
LAST_WAIT_SECONDS = 2  # for threads that no test joined. An idle pool's never end


class Unheard:
    def __init__(self) -> None:
        self._heard: list[tuple[str, str]] = []
        self._unasked: dict[Future[Any], BaseException] = {}
        self._jobs: set[ApplyResult[Any]] = set()  # of multiprocessing's pools, until one is asked
        self._earlier_threads = set(threading.enumerate())

    def _hear(self, warning: str, place: str, error: BaseException | None) -> None:
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            traceback.print_exception(type(error), error, error.__traceback__)
            self._heard.append((warning, f"{place}: {type(error).__name__}: {error}"[:600]))

    def _in_a_task(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], FAILURES):
            self._hear(UNRAISABLE, "in a task that nothing awaited", record.exc_info[1])
        return True

    def listen(self) -> ExitStack:
        """Until what it returns is closed."""
        set_exception = Future.set_exception

        def noting(future: Future[Any], error: BaseException | None) -> None:
            if isinstance(error, FAILURES):
                self._unasked[future] = error
            set_exception(future, error)

        def asking(method: Any) -> Any:
            def ask(future: Future[Any], timeout: float | None = None) -> Any:
                try:
                    return method(future, timeout)
                finally:
                    self._unasked.pop(future, None)

            return ask

        start, get = ApplyResult.__init__, ApplyResult.get

        def remembering(job: ApplyResult[Any], *arguments: Any, **options: Any) -> None:
            start(job, *arguments, **options)
            self._jobs.add(job)

        def getting(job: ApplyResult[Any], timeout: float | None = None) -> Any:
            self._jobs.discard(job)
            return get(job, timeout)

        undo, log = ExitStack(), logging.getLogger("asyncio")
        patch = undo.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(threading, "excepthook", lambda told: self._hear(IN_A_THREAD, "in a thread", told.exc_value))
        patch.setattr(sys, "unraisablehook", lambda told: self._hear(UNRAISABLE, "never raised", told.exc_value))
        patch.setattr(Future, "set_exception", noting)
        patch.setattr(ApplyResult, "__init__", remembering)
        patch.setattr(ApplyResult, "get", getting)
        patch.setattr(Future, "result", asking(Future.result))
        patch.setattr(Future, "exception", asking(Future.exception))
        log.addFilter(self._in_a_task)
        undo.callback(log.removeFilter, self._in_a_task)
        return undo

    def wait(self) -> None:
        """At the end, when no test is left to join a thread or to ask a future."""
        deadline = time.monotonic() + LAST_WAIT_SECONDS
        for thread in threading.enumerate():
            if thread not in self._earlier_threads and not thread.daemon:
                thread.join(max(0, deadline - time.monotonic()))
        for job in [job for job in self._jobs if job.ready() and not job.successful()]:
            try:
                job.get()
            except FAILURES as error:
                self._hear(IN_A_THREAD, "in a pool's job whose result nothing asked for", error)
            except Exception:
                continue
        while self._unasked:
            self._hear(IN_A_THREAD, "in a future whose result nothing asked for", self._unasked.popitem()[1])

    def take(self) -> list[tuple[str, str]]:
        """Each with pytest's warning for it."""
        heard, self._heard = self._heard, []
        return heard
