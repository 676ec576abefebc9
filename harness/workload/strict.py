"""A pytest plugin that fails what pytest would pass, skip or only warn of in the user's checks.

It does not go by pytest's warnings: they differ between its versions, and many a file ignores all warnings.
"""

from __future__ import annotations

import functools
import gc
import inspect
import traceback
import unittest
from collections.abc import Generator
from typing import Any

import pytest
from packaging.utils import canonicalize_name

from .distributions import installed, named
from .job import Job
from .recorder import Recorder
from .unheard import Unheard
from .unrun import unrun_tests

ERRORS = ("error:coroutine .* was never awaited", "error:assertion is always true")


def _is_meant(item: pytest.Item, warning: str) -> bool:
    """pytest's way for a test to say so: a filter that names the warning."""
    filters = [str(text) for mark in item.iter_markers("filterwarnings") for text in mark.args]
    return any(text.startswith("ignore") and warning in text for text in filters)


def _watch_return(item: pytest.Function) -> None:
    test = item.obj

    @functools.wraps(test)
    def watched(*arguments: object, **named_arguments: object) -> None:
        __tracebackhide__ = True
        item.obj = test
        value = test(*arguments, **named_arguments)
        if inspect.iscoroutine(value):
            value.close()
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            pytest.fail("nothing awaited this async test; call asyncio.run() in a plain one", pytrace=False)
        if value is not None and not _is_meant(item, "PytestReturnNotNoneWarning"):
            pytest.fail(f"it returned {value!r:.200}, which nothing checks; write `assert`", pytrace=False)

    item.obj = watched


def _module_missed(skip: BaseException) -> str | None:
    """By importorskip, or by a skip in `except ImportError`."""
    for frame, _ in traceback.walk_tb(skip.__traceback__):
        if frame.f_code.co_name == "importorskip":
            return str(frame.f_locals.get("modname"))
    return skip.__context__.name if isinstance(skip.__context__, ImportError) else None


class Strict:
    def __init__(self, job: Job, precision: str, recorder: Recorder) -> None:
        self._job, self._recorder, self._unheard = job, recorder, Unheard()
        self._modules: list[pytest.Module] = []
        self._items: list[pytest.Item] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        for line in ERRORS:
            config.addinivalue_line("filterwarnings", line)
        config.add_cleanup(self._unheard.listen().close)

    def _fail_file(self, faults: list[str]) -> None:
        if faults:
            print("", *faults, sep="\n")
            self._recorder.finish(self._recorder.group.file.rpartition("/")[2], "failed", "; ".join(faults))

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._modules += [collector] if isinstance(collector, pytest.Module) else []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        is_judged = self._recorder.journal.find("finished", group=self._recorder.group.key)  # or did not even import
        for module in () if is_judged and not self._items else self._modules:
            self._fail_file(unrun_tests(module, self._items))

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        """Reached only if no plugin for async tests has run it. pytest's own hook comes next."""
        _watch_return(pyfuncitem)

    def _phase(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield
        if faults := [text for warning, text in self._unheard.take() if not _is_meant(item, warning)]:
            pytest.fail("; ".join(faults[:3]), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if isinstance(item, pytest.Function) and item.cls and issubclass(item.cls, unittest.TestCase):
            is_awaited = issubclass(item.cls, unittest.IsolatedAsyncioTestCase)
            if not (is_awaited and inspect.iscoroutinefunction(item.obj)):
                _watch_return(item)
        yield from self._phase(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._phase(item)

    def pytest_sessionfinish(self) -> None:
        self._unheard.wait()
        gc.collect()
        heard = self._unheard.take()
        self._fail_file([text for kind, text in heard if not any(_is_meant(item, kind) for item in self._items)][:3])

    def _refuse_skip(self, report: pytest.TestReport | pytest.CollectReport, call: pytest.CallInfo[Any] | None) -> None:
        if not report.skipped or hasattr(report, "wasxfail") or not call or not call.excinfo:
            return
        module = _module_missed(call.excinfo.value)
        for package in (name for name, lines in named(self._job.packages).items() if lines and module):
            bears_its_name = canonicalize_name(str(module).partition(".")[0]) == package  # its wheel may lack it
            if bears_its_name or (package in installed() and installed()[package].holds(str(module))):
                report.outcome = "failed"
                report.longrepr = (
                    f"it skips for want of {module}, though the cell names {package}: {call.excinfo.value}"
                )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, pytest.TestReport]:
        report: pytest.TestReport = yield
        self._refuse_skip(report, call)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, pytest.CollectReport]:
        report: pytest.CollectReport = yield
        self._refuse_skip(report, getattr(report, "call", None))
        return report
