"""What a run has of its cells' results: those kept by --resume, and those that it stores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.domain.cell import Cell
from harness.domain.crew import pause
from harness.domain.result import NOT_TRIED, Result
from harness.jobs.running.attempt import Attempt
from harness.jobs.running.baseline import pair_with_baselines
from harness.jobs.running.record import make_result, stored_selection
from harness.jobs.running.reproduce import reproduce_command
from harness.jobs.running.resume import by_planned_id, kept_result
from harness.jobs.running.stages import Stages
from harness.results.pairing import newest
from harness.results.store import load_all, save


@dataclass
class Ledger:
    stages: Stages
    folder: Path
    results: dict[str, Result] = field(default_factory=dict)  # by the planned id
    unstored: list[Result] = field(default_factory=list)  # of no real cell, so no later result would replace them
    titles: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.number(self.stages.plan.cells)

    def number(self, cells: Sequence[Cell]) -> None:
        """Only the cells that will be tried need a number."""
        self.titles = {cell.id: cell.id for cell in self.stages.plan.cells}
        self.titles |= {cell.id: f"[{number}/{len(cells)}] {cell.id}" for number, cell in enumerate(cells, 1)}

    def left_to_do(self, admitted: Sequence[Attempt]) -> list[Attempt]:
        """Each with its baseline, and without those that --resume keeps."""
        stages, left = self.stages, []
        stored = load_all(stages.options.output_folder, stages.progress) if stages.options.resume else []
        earlier = by_planned_id(newest(stored))
        stages.paired = pair_with_baselines(admitted, stages.against, stages.plan.selection.left_out)
        for attempt in admitted:
            cell = attempt.planned
            if kept := kept_result(earlier.get(cell.id, []), attempt, stages):
                # What is left out now is this command's choice, not that of the one that made the result.
                self.results[cell.id] = kept.model_copy(update=stored_selection(cell, stages.plan.selection))
                if kept.status not in NOT_TRIED:
                    when = f"{kept.time:%Y-%m-%d %H:%M} UTC"
                    stages.progress.say(f"{self.titles[cell.id]}: {kept.status}, kept from {when}")
            else:
                left.append(attempt)
        stages.progress.expecting([self.titles[attempt.planned.id] for attempt in left if not attempt.is_over])
        return left

    def store(self, attempt: Attempt) -> Result:
        pause(0)  # what Ctrl-C has cut short on another thread is no result
        result = self.result_of(attempt)
        save(self.folder, result, attempt.scrubber.log(attempt.log.text()))
        return result

    def result_of(self, attempt: Attempt) -> Result:
        options, plan = self.stages.options, self.stages.plan
        command = "run" if self.stages.on_device else "build"
        reproduce = reproduce_command(command, options, plan.file, attempt.planned.id, attempt.runner)
        return make_result(attempt, reproduce, plan.selection)

    def announce(self, cell_id: str, result: Result) -> None:
        self.results[cell_id] = result
        self.stages.progress.starting(self.titles[cell_id])
        self.stages.progress.finished(result)
