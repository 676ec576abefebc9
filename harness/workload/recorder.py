"""A pytest plugin that saves each outcome as it happens, since pytest's own files are lost in a crash."""

from __future__ import annotations

import json
import math
from pathlib import Path

import pytest

MESSAGE_LIMIT = 2000


def check_name(item: pytest.Item) -> str:
    marker = item.get_closest_marker("check")
    if marker is None:
        return f"{item.path.name}::{item.name}"
    _, bracket, parameters = item.name.partition("[")
    return f"{marker.args[0]}{bracket}{parameters}"


def message_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):  # a skip: file, line, reason
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message[:MESSAGE_LIMIT] if crash else report.longreprtext[-MESSAGE_LIMIT:]
    return text.removeprefix("Failed: ")


class Recorder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcomes: list[str] = []
        self.begin("")

    def begin(self, name: str) -> None:
        self.name, self.outcome, self.message, self.seconds = name, "passed", "", 0.0
        self.measured: dict[str, float] = {}

    def write(self, event: str, **fields: object) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **fields}, allow_nan=False) + "\n")

    def finish(self, name: str, outcome: str, message: str, **figures: float) -> None:
        self.outcomes.append(outcome)
        self.write("finished", name=name, outcome=outcome, message=message, **figures)

    def within(self, what: str, error: float, tolerance: float) -> None:
        """Fail the running check unless the error is within tolerance, and keep the closest call as evidence."""
        if not math.isfinite(error):
            pytest.fail(f"{what}: the result holds NaN or infinity")
        if not self.measured or error / tolerance > self.measured["error"] / self.measured["tolerance"]:
            self.measured = {"error": error, "tolerance": tolerance}
        if error > tolerance:
            pytest.fail(f"{what}: off by {error:.3g}, and the tolerance is {tolerance:.3g}")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            name = Path(report.nodeid).name or "collection"
            self.finish(name, report.outcome, message_of(report))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        self.begin(check_name(item))
        self.write("started", name=self.name)
        print(f"\n[check] {self.name}", flush=True)  # the host shows this line as progress

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.seconds += report.duration
        if not report.passed and self.outcome != "failed":
            self.outcome, self.message = report.outcome, message_of(report)
        if report.when == "teardown":
            self.finish(self.name, self.outcome, self.message, seconds=round(self.seconds, 3), **self.measured)
