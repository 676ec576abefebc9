"""`run --repeat` and `--against`: benchmark-only processes, in turn with the baseline's stack if there is one."""

from dataclasses import dataclass, field, replace

from harness.advice.clues import Clues
from harness.domain.errors import GpumatrixError
from harness.domain.execution import Log
from harness.domain.progress import Aside
from harness.domain.result import PASSING, Benchmark, Rerun
from harness.jobs.running.attempt import Attempt
from harness.jobs.running.baseline import Restored, give_up_on_baseline
from harness.jobs.running.process import Watched, watch, witness_of
from harness.results.comparison import same_benchmark
from harness.results.evidence import over_processes
from harness.results.speeds import judge_speed
from harness.results.verdict import Verdict
from harness.runners.launch import Judged, Launch
from harness.runners.runner import Runner

LOOKS = (3, 5, 8, 14)  # without --repeat, the numbers of turns after which a run may stop


@dataclass
class Turns:
    attempt: Attempt
    first: Watched  # the process that ran the checks
    runner: Runner
    clues: Clues
    baseline: Restored | None
    ours: list[Watched] = field(default_factory=list)
    theirs: list[Watched] = field(default_factory=list)

    def take(self, repeat: int | None, threshold: float, paired: int) -> Verdict:
        """Without `repeat`, until no benchmark is left that looks slower and has not been proved so."""
        verdict, looks = self.first.verdict, (repeat,) if repeat else LOOKS
        # No fewer than the gate will count, or a slowdown that is proved here would be in doubt there.
        had = max((len(old.benchmarks) for old in self.attempt.baseline), default=0)
        tests = (paired + max(0, len(verdict.benchmarks) - had)) * len(looks)
        for count in looks:
            while len(self.ours) < count:
                # AB, BA, AB: neither side always goes first, so a steady drift cancels.
                for turn in (self._theirs, self._ours)[:: -1 if len(self.ours) % 2 else 1]:
                    turn()
                if (last := self.ours[-1].verdict).status not in PASSING:
                    return self._spoilt(last)
            if repeat or not self._is_in_doubt(threshold, tests):
                break
        attempt = self.attempt
        attempt.repeats, attempt.witness = len(self.ours), witness_of([self.first, *self.ours])
        if self.baseline:
            old, unrestored = self.baseline.result, self.baseline.unrestored
            timed = _merged(self.theirs)
            attempt.rerun = Rerun(id=old.id, time=old.time, benchmarks=timed, looks=len(looks), unrestored=unrestored)
        return replace(verdict, benchmarks=_merged(self.ours, verdict.benchmarks))

    def _launch(self, judged: Judged, of: Restored | None) -> Launch:
        assert self.attempt.launch
        cell = of.cell if of else self.attempt.cell
        cell = replace(cell, settings=replace(cell.settings, checks=()))
        tuning = of.result.inherited if of else None
        return replace(self.attempt.launch, cell=cell, soak_seconds=0, only_time=judged, tuning=tuning)

    def _ours(self) -> None:
        attempt, verdict = self.attempt, self.first.verdict
        assert attempt.environment
        attempt.log.step(f"benchmark process {len(self.ours) + 1}")
        launch, shown = self._launch(Judged(verdict.checks, verdict.benchmarks), None), attempt.log.progress
        attempt.log.progress = Aside(shown)
        try:
            self.ours.append(watch(self.runner, attempt.environment, launch, self.clues, attempt.log))
        finally:
            attempt.log.progress = shown

    def _theirs(self) -> None:
        """With a log of its own: what the baseline prints must not explain the new cell."""
        if not (baseline := self.baseline):
            return
        self.attempt.log.step(f"the baseline's benchmark process {len(self.theirs) + 1}")
        launch = self._launch(Judged(baseline.result.checks, baseline.result.benchmarks), baseline)
        try:
            log = Log(Aside(self.attempt.log.progress))
            self.theirs.append(watch(baseline.runner, baseline.environment, launch, self.clues, log))
            verdict = self.theirs[-1].verdict
            trouble = None if verdict.status in PASSING else verdict.findings[0].cause
        except GpumatrixError as error:
            trouble = error.cause
        if trouble:
            self.baseline = None
            give_up_on_baseline(self.attempt, trouble)

    def _is_in_doubt(self, threshold: float, tests: int) -> bool:
        ours, theirs = _merged(self.ours), _merged(self.theirs) if self.baseline else []
        pairs = [(old, new) for new in ours if (old := same_benchmark(new, theirs))]
        found = [judge_speed(old, new, threshold, tests, None) for old, new in pairs]
        looks_slower = any((one.change or 0) <= -threshold for one in found)
        return looks_slower and all(one.verdict != "regressed" for one in found)

    def _spoilt(self, last: Verdict) -> Verdict:
        """A stack that works only most of the time has not passed."""
        broken = {check.name: check for check in last.checks if check.outcome != "passed"}
        checks = [broken.pop(check.name, check) for check in self.first.verdict.checks] + list(broken.values())
        where = f" This was in benchmark process {len(self.ours)}, after the checks had passed."
        findings = [one.model_copy(update={"cause": one.cause.rstrip(".") + "." + where}) for one in last.findings]
        return replace(last, checks=checks, findings=findings)


def _merged(processes: list[Watched], probed: list[Benchmark] | None = None) -> list[Benchmark]:
    return over_processes([process.verdict.benchmarks for process in processes], probed or ())
