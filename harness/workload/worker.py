"""The order of the checks. A worker that follows a crashed one takes the same path, past what is already judged."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest

from .fixtures import Fixtures, OwnFixtures
from .group import Group
from .job import Job
from .journal import RESTART, Journal
from .recorder import Recorder
from .strict import Strict
from .timings import Timings, prefix_of
from .toolkits import read_without_torch

CHECKS = Path(__file__).parent / "checks"
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass
class Suite:
    job: Job
    journal: Journal
    holds_cards: bool = False

    def run(self, group: Group) -> bool:
        """Whether nothing in the group failed."""
        if not self.journal.find("closed", group=group.key):
            # Only exiting frees a card's context, and one in exclusive mode admits no second process.
            if group.in_ranks and self.holds_cards:
                sys.exit(RESTART)
            self.holds_cards |= not group.in_ranks and self.job.backend != "cpu"
            self._pytest(group)
            self.journal.write("closed", group=group.key)
            # A recording that broke off can leave the allocator and the random generator in its mode.
            if group.file == "graph" and self.journal.find("finished", group=group.key, outcome="failed"):
                sys.exit(RESTART)
        return not self.journal.find("finished", group=group.key, outcome="failed")

    def skip(self, group: Group, reason: str) -> None:
        if not self.journal.find("finished", group=group.key):
            Recorder(self.journal, group).finish(group.name(group.file), "skipped", reason)

    def _pytest(self, group: Group) -> None:
        folder, recorder = self.journal.path.parent, Recorder(self.journal, group)
        path = folder / group.file if group.is_the_users else CHECKS / f"test_{group.file}.py"
        name = path.name if group.is_the_users else group.name(group.file)
        recorder.write("opened", name=name, **recorder.labels)
        options = ["-c", str(CHECKS / "pytest.ini"), f"--rootdir={folder}", f"--confcutdir={folder}", *group.options]
        options += ["-p", "no:threadexception"] if group.is_the_users else []  # Strict listens in its place
        kinds = (Fixtures, Strict, Timings) if group.is_the_users else (OwnFixtures,)
        plugins = [kind(self.job, group.precision or self.precision(), recorder) for kind in kinds]
        code = pytest.main([*options, str(path)], plugins=[recorder, *plugins])
        outcomes = {event["outcome"] for event in self.journal.find("finished", group=group.key)}
        nothing_left = code == pytest.ExitCode.NO_TESTS_COLLECTED and (outcomes or self.job.timed_in)
        if code != pytest.ExitCode.OK and "failed" not in outcomes and not nothing_left:
            reason = pytest.ExitCode(code).name.lower().replace("_", " ")
            recorder.finish(name, "failed", f"pytest could not run it: {reason}")
        if code == pytest.ExitCode.OK:  # a failure's traceback may still hold a model
            gc.collect()
            gc.freeze()  # or the collection after each check would walk all of torch again

    def further(self, precision: str) -> str | None:
        """fp32 is always asked for: only its tolerance is tight enough to show a small fault."""
        return None if precision in ("fp32", self.job.dtype) else precision

    def precision(self) -> str:
        """What the cell works in: its `dtype`, else the fastest of the cards' precisions that is not broken."""
        if self.job.timed_in:
            return self.job.timed_in
        natives = {event["native"] for event in self.journal.find("claims")}
        native = natives.pop() if len(natives) == 1 else "fp32"
        if self.job.dtype or not self.journal.find("finished", feature=native, outcome="failed"):
            return self.job.dtype or native
        in_tf32 = {event["outcome"] for event in self.journal.find("finished", feature="tf32")}
        return "tf32" if in_tf32 == {"passed"} else "fp32"

    def all_asked_for_passed(self) -> bool:
        return not self.journal.find("finished", feature=None, outcome="failed")


def one_card(suite: Suite, card: int | None) -> None:
    job = suite.job
    if not suite.run(Group("device", card)):
        suite.skip(Group("answers", card), "the device failed")
        return
    claims = suite.journal.find("claims", card=card)[-1]
    asked = list(dict.fromkeys(["fp32", job.dtype or "fp32"]))
    claimed = list(dict.fromkeys([*asked, *claims["precisions"]]))
    suite.run(Group("checkpoint", card, "fp32"))
    for precision in claimed:
        suite.run(Group("answers", card, precision, suite.further(precision)))
    for precision in PRECISIONS:
        if precision not in claimed:
            suite.skip(Group("precision", card, precision, precision), f"this stack does not offer {precision} here")
        elif precision != "tf32":
            suite.run(Group("kernels", card, precision, "an attention kernel"))


def under_load(suite: Suite, cards: list[int | None]) -> None:
    loads = [Group("speed", options=("-k", "test_generate"))]
    loads += [Group("speed", card, options=("-k", "on_one_card")) for card in cards]
    loads += [Group("speed", options=("-k", "on_all_cards"), in_ranks=True)] if len(cards) > 1 else []
    loads += [Group("soak", in_ranks=True)] if suite.job.soak_seconds else []
    for group in loads:
        if not suite.all_asked_for_passed():
            suite.skip(Group("speed"), "an earlier check failed")
            break
        suite.run(group)


def named_packages(suite: Suite) -> None:
    if suite.job.packages and not suite.job.timed_in:
        suite.run(Group("packages"))


def users_files(job: Job) -> list[str]:
    """In a benchmark-only process, those that time something."""
    timed = {name.partition("::")[0] + "::" for name in job.own_benchmarks}
    return [file for file in job.checks if not job.timed_in or prefix_of(job, file) in timed]


def with_torch(suite: Suite) -> None:
    job = suite.job
    if not suite.run(Group("stack", options=("-x", "-k", "not after_use"))):
        return
    named_packages(suite)
    if not job.backend:
        return
    several = len(job.cards) > 1
    cards: list[int | None] = [*range(len(job.cards))] if several else [None]
    if job.timed_in:
        for card in cards:
            suite.run(Group("device", card))
        under_load(suite, cards)
        for card, file in product(cards, users_files(job)):
            suite.run(Group(file, card))
        return
    for card in cards:
        one_card(suite, card)
    driven = [card for card in cards if suite.run(Group("device", card))]
    precisions = dict.fromkeys(["fp32", suite.precision()])
    for card, precision in product(driven if job.compile else (), precisions):
        suite.run(Group("compile", card, precision))
    for card in driven if job.backend != "cpu" and suite.all_asked_for_passed() else ():
        for precision in precisions:
            suite.run(Group("graph", card, precision, "decoding from a graph"))
        suite.run(Group("waits", card, suite.precision(), "a step without waits"))
        suite.run(Group("outer_product", card, feature="the kernel for outer products"))
    if several and not suite.all_asked_for_passed():
        suite.skip(Group("together"), "a card fails alone")
    elif several:
        suite.run(Group("copies"))
        for precision in precisions:
            suite.run(Group("split", precision=precision))
        suite.run(Group("collectives", in_ranks=True))
        for precision in precisions:
            suite.run(Group("ddp", precision=precision, in_ranks=True))
    under_load(suite, cards)
    if driven == cards:
        suite.run(Group("stack", options=("-k", "after_use")))
    for card, file in product(driven, job.checks):  # last, since they may change torch's settings
        suite.run(Group(file, card))


def without_torch(suite: Suite) -> None:
    declared = suite.job.declared
    named_packages(suite)
    for file in users_files(suite.job):
        suite.run(Group(file, options=() if suite.job.backend else ("--collect-only",)))
    # This can fail the cell, but is no check of its own that could count as a pass.
    loaded, recorder = read_without_torch(declared), Recorder(suite.journal, Group("stack"))
    loaded.compare({name: version for name, version in declared.items() if name in loaded.versions})
    recorder.write("facts", **loaded.facts)
    if loaded.faults:
        recorder.finish("libraries", "failed", "; ".join(loaded.faults))


def main(job_file: Path) -> None:
    job = Job.read(job_file)
    gc.set_threshold(50_000)  # torch's imports make many objects and no garbage
    faulthandler.enable()
    faulthandler.dump_traceback_later(job.total_seconds + 5, exit=True)  # in case the supervisor has gone
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, chain=True)

    # Nothing in the environment may add to the suite, select from it or turn its benchmarks off.
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # A cache left by another run would hide the compile time, and could hide a broken compiler.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(job_file.with_name("compiled")))
    suite = Suite(job, Journal(job_file.with_name("events.jsonl")))
    (with_torch if job.has_torch else without_torch)(suite)
    suite.journal.write("done")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
