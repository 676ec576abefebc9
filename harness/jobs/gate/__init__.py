"""The gate of `train`, `generate` and `exec`: the fastest cell that passed on this host, and still would."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.domain.cell import NO_TORCH, Cell
from harness.domain.errors import HostError, InputError
from harness.domain.execution import Log
from harness.domain.host import Card
from harness.domain.mask import Mask
from harness.domain.options import Options
from harness.domain.progress import Progress
from harness.domain.result import Finding, Result
from harness.domain.use import Provenance
from harness.jobs.cpu_torch import FetchableTorch
from harness.jobs.gate.changes import Examined, examine
from harness.jobs.gate.passes import passes, wants_a_gpu
from harness.jobs.plan import make_plan
from harness.jobs.run import run
from harness.jobs.running.admission import assign_cards, refuse_unsupported
from harness.jobs.running.reproduce import options_of, reproduce_command
from harness.matrix.load import load_flags
from harness.results.store import may_be_a_failure
from harness.runners.choice import Runners
from harness.runners.runner import Environment, Runner
from harness.vendors import find_cards


@dataclass(frozen=True)
class Ticket:
    cell: Cell
    cards: Sequence[Card]
    runner: Runner
    environment: Environment
    result: Result | None  # the pass; None: unverified
    doubts: Sequence[str] = ()

    @property
    def precision(self) -> str:
        """The one that the cell was timed in."""
        timed = [benchmark.dtype for benchmark in self.result.benchmarks] if self.result else []
        return self.cell.settings.dtype or next(iter(timed), "fp32")

    def provenance(self, precision: str) -> Provenance:
        return Provenance(
            cell=self.result.id if self.result else self.cell.id,
            verified=bool(self.result),
            unverified_because=list(self.doubts),
            runner=self.runner.name,
            image=self.environment.image,
            image_id=self.environment.id,
            stack=self.result.loaded if self.result else self.cell.stack.versions,
            device=(self.result and self.result.device_name) or " + ".join(card.name for card in self.cards),
            driver=self.cards[0].driver,
            workaround=self.cell.workaround,
            precision=precision,
        )


@dataclass(frozen=True)
class Shut:
    reasons: list[str]
    verifying: Options  # the run that would open it


def admit(options: Options, work: str, precision: str | None, progress: Progress) -> Ticket:
    """`work` is "train", "generate" or "exec"."""
    load_flags(options)
    if options.verify and options.unverified:
        raise InputError("--verify and --unverified contradict each other.", "Give one.")
    found = _look(options, work, precision, progress)
    if isinstance(found, Shut) and options.verify:
        progress.say(f"{' '.join(found.reasons)} Verifying first.")
        results = run(found.verifying, progress=progress)
        for result in [one for one in results if one.status != "untested"] or results:
            for finding in result.findings:
                progress.say(f"{result.id} is {result.status}: {finding.cause}\n    Fix: {finding.fix}")
        found = _look(options, work, precision, progress)
    if isinstance(found, Shut) and not options.unverified:
        command = reproduce_command("run", found.verifying, found.verifying.file, None, None)
        command += f" --out {shlex.quote(str(options.out))}" * bool(options.out)
        more = "" if options.verify else ", or add --verify to do that first"
        raise HostError(" ".join(found.reasons), f"Verify it with `{command}`{more}. --unverified goes ahead without.")
    ticket = _unverified(found, work, progress) if isinstance(found, Shut) else found
    _announce(ticket, progress)
    return ticket


def _look(options: Options, work: str, precision: str | None, progress: Progress) -> Ticket | Shut:
    cards, runners = find_cards(), Runners(options.runner, options.offline)
    has_gpu, stale = any(card.vendor != "cpu" for card in cards), list[Examined]()
    candidates, failed = passes(options, work, progress)
    for result in candidates:
        lapsed = [*(old.result for old in stale), *(one for one in failed if may_be_a_failure(one))]
        if result.vendor == "cpu" and has_gpu and any(old.vendor != "cpu" for old in lapsed):
            break  # the GPU's pass has lapsed, and days on the CPU are not what anyone meant
        now = examine(result, options, precision, cards, runners)
        if now.environment and not now.changes:
            for old in stale:
                progress.say(old.summary)
            return Ticket(now.cell, now.cards, runners.named(result.runner or ""), now.environment, result)
        stale.append(now)
    asked = replace(options, verify=False, unverified=False)
    if stale:
        return Shut(
            [old.summary for old in stale[:3]], _again(stale[0].result, options) if stale[0].is_in_the_matrix else asked
        )
    which = "No GPU cell" if wants_a_gpu(options) else "No cell"
    reasons = [f"{which} that fits has passed on this host, going by {options.output_folder}."]
    reasons += [_why_not(result) for result in failed[:3]]
    names_nothing = asked == Options(out=options.out, offline=options.offline)
    return Shut(reasons, _again(failed[0], options) if failed and names_nothing else asked)


def _why_not(result: Result) -> str:
    if may_be_a_failure(result):
        return f"{result.id} has a later result that cannot be read or is unfinished, and might be a failure."
    return f"{result.id} failed at {result.stage}."


def _again(result: Result, options: Options) -> Options:
    then = options_of(result.reproduce)
    return replace(
        then,
        out=options.out,
        offline=options.offline,
        soak=None,
        hosts=False,
        slurm=False,
        file=options.file or then.file,
        base_image=options.base_image or then.base_image,
        registry=options.registry or then.registry,
    )


def _unverified(shut: Shut, work: str, progress: Progress) -> Ticket:
    """The first cell that could run here, a GPU's before the CPU's."""
    options, log = shut.verifying, Log(progress)
    runners = Runners(options.runner, options.offline, load_flags(options).registry)
    plan = make_plan(options, progress, to_run=True, cpu_torch=FetchableTorch(runners.target, options, progress))
    obstacles = []
    for cell in sorted(plan.cells, key=lambda cell: cell.device.vendor == "cpu"):
        forecast, cards = plan.forecast(cell), assign_cards(cell, plan.cards)
        if forecast.prediction == "incompatible" and not options.force:
            obstacles.append(forecast.finding)
        elif isinstance(cards, Finding):
            obstacles.append(cards)
        elif work == "exec" or cell.stack.torch != NO_TORCH:
            refuse_unsupported(cell)
            runner = runners.choose(cell, log)
            taken = runner.accept(cell, log)
            taken = replace(taken, workaround=taken.workaround and Mask.of(taken)(taken.workaround))  # it is recorded
            if altered := runner.altered(taken, log):  # as the user left it, with what they installed
                doubts = [*shut.reasons, f"Its environment {altered.id} has been changed, and may be any stack."]
                return Ticket(taken, cards, runner, altered, None, doubts)
            environment = runner.prepare(taken, cell.image_key in plan.compiling, log)
            return Ticket(taken, cards, runner, environment, None, shut.reasons)
    first = next(iter(obstacles), Finding(cause="No cell with torch has its device here.", fix="See `gpumatrix plan`."))
    raise HostError(first.cause, first.fix)


def _announce(ticket: Ticket, progress: Progress) -> None:
    cell, result, where = ticket.cell, ticket.result, ticket.environment.image or f"the {ticket.runner.name} runner"
    if result:
        progress.say(f"Using {result.id} on {where}: {result.status} on {result.time:%Y-%m-%d}.")
    else:
        progress.say(f"UNVERIFIED: using {cell.id} on {where}. {' '.join(ticket.doubts)}")
    if cell.workaround:
        progress.say(f"With its workaround: {cell.workaround}.")
    if cell.device.vendor == "cpu":
        idle = ", ".join(dict.fromkeys(card.name for card in find_cards() if card.vendor != "cpu"))
        progress.say(f"This runs on the CPU, not on {idle}." if idle else "This runs on the CPU: no GPU was found.")
