"""A pytest plugin that saves each outcome as it happens, since pytest's own files are lost in a crash."""

from __future__ import annotations

import math
import re
from pathlib import Path

import pytest

from .group import Group
from .journal import Journal

MESSAGE_LIMIT = 2000


def message_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail or 'no reason given'}"
    if isinstance(report.longrepr, tuple):  # a skip: file, line, reason
        return re.sub(r"^Skipped(: |$)", "", report.longrepr[2]) or "no reason given"
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message[:MESSAGE_LIMIT] if crash else report.longreprtext[-MESSAGE_LIMIT:]
    return re.sub(r"^(Failed: |RuntimeError: (?=on card))", "", text)


class Recorder:
    def __init__(self, journal: Journal, group: Group) -> None:
        self.journal, self.group, self.write = journal, group, journal.write
        self.labels = {"group": group.key, "card": group.card, "feature": group.feature, "file": group.file}
        self.begin("")

    def begin(self, name: str) -> None:
        self.name, self.outcome, self.message, self.seconds = name, "passed", "", 0.0
        self.measured: dict[str, float] = {}

    def finish(self, name: str, outcome: str, message: str, **figures: float) -> None:
        self.write("finished", name=name, outcome=outcome, message=message, **self.labels, **figures)
        if outcome == "failed":
            print(f"\n[failing] {name[:200]}", flush=True)  # the host may be ended before it reads the journal

    def within(self, what: str, error: float, tolerance: float) -> None:
        """Fail the running check unless the error is within tolerance, and keep the closest call as evidence."""
        if not math.isfinite(error):
            pytest.fail(f"NaN or infinity in {what}", pytrace=False)
        if not self.measured or error * self.measured["tolerance"] > self.measured["error"] * tolerance:
            self.measured = {"error": error, "tolerance": tolerance}
        if error > tolerance:
            pytest.fail(f"{what}: off by {error:.3g}, and the tolerance is {tolerance:.3g}", pytrace=False)

    def name_of(self, item: pytest.Item) -> str:
        if self.group.is_the_users:
            return self.group.name(f"{item.path.name}::{item.nodeid.partition('::')[2]}")
        (marker,) = item.iter_markers("check")
        return self.group.name(marker.args[0], item.name.partition("[")[2][:-1])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.finish(Path(report.nodeid).name or "collection", report.outcome, message_of(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        earlier = self.journal.find("finished", group=self.group.key)
        judged = {event["name"] for event in earlier}
        items[:] = [item for item in items if self.name_of(item) not in judged]
        for event in earlier:
            # After a hang, its like would use up the time that the other groups need.
            if event.get("hung") or (event["outcome"] == "failed" and "-x" in self.group.options):
                for item in items:
                    item.add_marker(pytest.mark.skip(f"not tried after {event['name']} stopped"), append=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        self.begin(self.name_of(item))
        self.write("started", name=self.name, **self.labels)
        print(f"\n[check] {self.name}", flush=True)  # the host shows this line as progress

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.seconds += report.duration
        if not report.passed and self.outcome != "failed":
            self.outcome, self.message = report.outcome, message_of(report)
        if report.when == "teardown":
            self.finish(self.name, self.outcome, self.message, seconds=round(self.seconds, 3), **self.measured)
