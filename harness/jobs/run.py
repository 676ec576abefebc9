"""`run` and `build`: check the disk, build a few images at once, then give their cells the machine one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.domain.comparison import Gate
from harness.domain.crew import crew_at_work
from harness.domain.errors import InputError
from harness.domain.options import Options
from harness.domain.progress import Aside, Progress
from harness.domain.result import Result
from harness.jobs.baseline import pair_with_baselines
from harness.jobs.disk import Pruner, refuse_without_room, shortage
from harness.jobs.plan import make_plan
from harness.jobs.record import Attempt, make_result, reproduce_command, selection
from harness.jobs.report import render_report
from harness.jobs.resume import by_planned_id, kept_result
from harness.jobs.retry import Retries
from harness.jobs.stages import Stages
from harness.matrix.load import load_flags
from harness.report.site.ownership import refuse_foreign
from harness.results.comparison import compare_results
from harness.results.pairing import baselines, newest
from harness.results.privacy import Scrubber
from harness.results.store import load_all, load_given, results_folder, save
from harness.runners.choice import Runners

IMAGES_AT_ONCE = 3  # more would only queue for the disk, and put the first result off


def run(options: Options, *, progress: Progress | None = None) -> list[Result]:
    """Build, check and benchmark the cells that this host has devices for; store the results; render the report."""
    return run_and_gate(options, progress or Progress())[0]


def build(options: Options, *, progress: Progress | None = None) -> list[Result]:
    """Like `run`, but only what needs no device: cells end `built` at best."""
    return drive("build", options, progress or Progress())


def run_and_gate(options: Options, progress: Progress) -> tuple[list[Result], Gate | None]:
    """The baseline is read first, so it may lie in the output folder."""
    if options.threshold is not None and not options.against:
        raise InputError("--threshold has nothing to judge.", "Add --against BASE, or give it to `compare`.")
    against = baselines(load_given(Path(options.against))) if options.against else []
    results = drive("run", options, progress, against)
    return results, compare_results(against, results, load_flags(options).threshold) if against else None


def drive(command: str, options: Options, progress: Progress, against: Sequence[Result] = ()) -> list[Result]:
    plan = make_plan(options, progress, to_run=command == "run")
    refuse_foreign(options.output_folder)
    stages = Stages(command == "run", options, plan, Runners(options.runner, options.offline), progress, against)
    walk = Walk(command, stages, results_folder(options.output_folder))
    try:
        walk.all_cells()
    finally:  # after Ctrl-C too, so that the page holds what was done
        progress.starting("rendering the report")
        render_report(options.output_folder, progress=progress)
    return [walk.results[cell.id] for cell in plan.cells]


@dataclass
class Walk:
    command: str
    stages: Stages
    folder: Path
    results: dict[str, Result] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)

    def all_cells(self) -> None:
        stages, cells, attempts = self.stages, self.stages.plan.cells, []
        self.titles = {cell.id: f"[{number}/{len(cells)}] {cell.id}" for number, cell in enumerate(cells, 1)}
        stored = load_all(stages.options.output_folder, stages.progress) if stages.options.resume else []
        earlier, admitted = by_planned_id(newest(stored)), []
        for cell in cells:
            stages.progress.starting(self.titles[cell.id])
            admitted.append(stages.begin(cell))
        stages.paired = pair_with_baselines(admitted, stages.against, stages.plan.unselected or ())
        for cell, attempt in zip(cells, admitted, strict=True):
            stages.progress.starting(self.titles[cell.id])
            if kept := kept_result(earlier.get(cell.id, []), attempt, stages):
                # What is left out now is this command's choice, not that of the one that made the result.
                self.results[cell.id] = kept.model_copy(update=selection(cell, stages.plan.unselected))
                stages.progress.say(f"{self.titles[cell.id]}: {kept.status}, kept from {kept.time:%Y-%m-%d %H:%M} UTC")
                continue
            attempts.append(attempt)
            stages.take(attempt, stages.measure)
            self._finish_those_over([attempt])
        if stages.options.prune:
            for image in Pruner(stages).one_by_one(attempts):
                self._work_on(image)
        else:
            refuse_without_room(stages, attempts)
            self._finish_those_over(attempts)
            at_once = 1 if shortage(attempts, IMAGES_AT_ONCE) else IMAGES_AT_ONCE
            for group in _groups([attempt for attempt in attempts if not attempt.is_over], at_once):
                self._work_on(group)

    def _work_on(self, attempts: Sequence[Attempt]) -> None:
        """The crew has ended before any cell runs on a device, so nothing of ours disturbs a benchmark."""
        stages = self.stages
        steps = (stages.build,) if stages.on_device else (stages.build, stages.check)
        with crew_at_work() as crew:
            firsts = {attempt.planned.image_key: attempt for attempt in reversed(attempts)}
            others = [attempt for attempt in attempts[1:] if attempt is firsts[attempt.planned.image_key]]
            if others and any(attempt.footprint.needs for attempt in others):
                stages.progress.say(f"Building for {', '.join(attempt.planned.id for attempt in others)} meanwhile.")
            for attempt in others:
                attempt.log.progress = Aside(stages.progress)
            beside = {id(attempt): crew.beside(partial(stages.take, attempt, *steps)) for attempt in others}
            for attempt in attempts:
                self._show(attempt)
                if id(attempt) in beside:
                    beside[id(attempt)].result()
                else:
                    stages.take(attempt, *steps)
                if not stages.on_device:  # otherwise a retry could benchmark beside the crew
                    self._finish_those_over([attempt])
        for attempt in attempts:
            self._show(attempt)
            stages.take(attempt, stages.check)
            self._finish_those_over([attempt])

    def _show(self, attempt: Attempt) -> None:
        self.stages.progress.starting(self.titles[attempt.planned.id])
        attempt.log.progress = self.stages.progress

    def _finish_those_over(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            if attempt.is_over and attempt.planned.id not in self.results:
                self._show(attempt)
                self._finish(attempt)

    def _finish(self, attempt: Attempt) -> None:
        stages, cell, mended = self.stages, attempt.planned, None
        try:
            if (
                stages.options.try_fixes
                and attempt.verdict.status == "fail"
                and attempt.cards
                and cell.expect != "fail"
            ):
                mended = Retries(attempt, stages.plan.cards, stages.attempt, stages.progress).search()
        finally:  # the failure is evidence too, whatever becomes of the retries
            result = self._store(attempt)
        self.results[cell.id] = self._store(mended) if mended else result
        stages.progress.finished(self.results[cell.id])

    def _store(self, attempt: Attempt) -> Result:
        options, file = self.stages.options, self.stages.plan.file
        reproduce = reproduce_command(self.command, options, file, attempt.planned.id, attempt.runner)
        result = make_result(attempt, reproduce, self.stages.plan.unselected)
        save(self.folder, result, Scrubber(attempt.cell).log(attempt.log.text()))
        return result


def _groups(attempts: Sequence[Attempt], images: int) -> Iterator[list[Attempt]]:
    group: list[Attempt] = []
    for attempt in attempts:
        if len({one.planned.image_key for one in (*group, attempt)}) > images:
            yield group
            group = []
        group.append(attempt)
    yield group
