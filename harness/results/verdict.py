"""From a run's evidence to a status."""

from dataclasses import dataclass, field
from itertools import permutations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.advice.clues import Clues
from harness.advice.diagnosis import NO_CLUES, host_trouble
from harness.domain.cell import NO_TORCH, Cell
from harness.domain.execution import Execution
from harness.domain.result import Benchmark, Check, Finding, Status
from harness.domain.versions import parts
from harness.results.evidence import Evidence
from harness.results.findings import findings_of
from harness.runners.launch import Launch

# Green needs these to have passed, not merely nothing to have failed.
FOR_BUILT = ("import", "libraries")
ANSWERS = ("logits", "loss", "gradients", "training", "generation", "cache", "batch", "attention", "convolution")
CRASHES = {
    **{132: "an illegal instruction", 134: "an abort", 135: "a bus error", 136: "an arithmetic fault"},
    **{139: "a segmentation fault", 0xC0000005: "an access violation", 0xC000001D: "an illegal instruction"},
    0xC0000409: "an abort",
}
FROM_OUTSIDE = {129: 1, 130: 2, 137: 9, 143: 15, 0xC000013A: 2}  # to the signal


@dataclass(frozen=True)
class Verdict:
    status: Status
    stage: str | None = None
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    benchmarks: list[Benchmark] = field(default_factory=list)


def judge(launch: Launch, execution: Execution, evidence: Evidence, clues: Clues = NO_CLUES) -> Verdict:
    cell, checks, troubles = launch.cell, list(evidence.checks), []
    if not evidence.done or execution.exit_code:
        last = f"after {checks[-1].name}" if checks else "start"
        name, message = evidence.running or last, _ending(cell, execution)
        never_started = name == "start" and execution.exit_code not in CRASHES
        checks.append(Check(name=name, outcome="skipped" if never_started else "failed", message=message))
        if never_started:
            troubles.append((name, message, "The workload did not start; the log says why."))
    for place, check in enumerate(checks):
        if check.outcome == "failed" and (fix := host_trouble(check.message)):
            troubles.append((check.name, check.message, fix))
            checks[place] = check.model_copy(update={"outcome": "skipped"})  # it showed nothing of the stack

    failed = [check for check in checks if check.outcome == "failed"]
    unproved = _unproved(launch, checks, evidence.benchmarks)
    findings = findings_of(checks, len(launch.cards), unproved, clues)
    if fault := next((check for check in failed if not check.feature), None):
        return Verdict("fail", fault.name, findings, checks)
    troubles += [(name, "this check did not run", "Look in the log for what skipped it.") for name in unproved]
    troubles += _skipped_files(launch, evidence) if launch.cards and not launch.only_time else []
    troubles += _unseen_versions(cell, evidence)
    if troubles:
        stage, message, fix = troubles[0]
        return Verdict("error", stage, [Finding(cause=f"{stage}: {message}", fix=fix), *findings], checks)
    if not launch.cards:
        return Verdict("built", checks=checks)
    if failed:
        return Verdict("partial", failed[0].name, findings, checks, evidence.benchmarks)
    return Verdict("workaround" if cell.workaround else "pass", checks=checks, benchmarks=evidence.benchmarks)


def _unproved(launch: Launch, checks: list[Check], benchmarks: list[Benchmark]) -> list[str]:
    """The checks that green needs and that did not pass."""
    settings, count = launch.cell.settings, len(launch.cards)
    # One is skipped only if its marker leaves it out, or in a build, if its import needs the card.
    seen = {check.name for check in checks if check.outcome != "failed"}
    packages = dict.fromkeys(f"package[{canonicalize_name(Requirement(line).name)}]" for line in settings.packages)
    unseen = [name for name in packages if name not in seen and not launch.only_time]
    if launch.cell.stack.torch == NO_TORCH:
        return unseen
    if launch.only_time:
        return [name for name in FOR_BUILT if not any((c.name, c.outcome) == (name, "passed") for c in checks)]
    precisions = sorted({"fp32", settings.dtype or "fp32", *(one.dtype for one in benchmarks if not one.is_own)})
    names = (*ANSWERS, "compile") if settings.compile else ANSWERS
    alone = ["device", "checkpoint[fp32]", *(f"{name}[{precision}]" for precision in precisions for name in names)]
    needed = [*FOR_BUILT, *(alone if count == 1 else (f"{n} on card {card}" for card in range(count) for n in alone))]
    if count > 1:
        needed += [f"copy[{source}-to-{target}]" for source, target in permutations(range(count), 2)]
        needed += [f"split-generation[{precision}]" for precision in precisions]
        # Cards without collectives skip all of these, and say why.
        collective = ["all-reduce", "broadcast", *(f"ddp[{precision}]" for precision in precisions)]
        skipped = {check.name for check in checks if check.outcome == "skipped"}
        needed += [] if skipped >= set(collective) else collective
    needed += ["libraries-after-use"] if count else []
    needed += ["soak"] if launch.soak_seconds else []
    passed = {check.name for check in checks if check.outcome == "passed"}
    return [name for name in needed if name not in passed] + unseen


def _unseen_versions(cell: Cell, evidence: Evidence) -> list[tuple[str, str, str]]:
    """With torch, the `libraries` check has seen to this."""
    return [
        ("libraries", f"the cell declares {name} {version}, but no such library was found", "Use a `base` that has it.")
        for name, version in cell.stack.versions.items()
        if cell.stack.torch == NO_TORCH and parts(version) and name not in evidence.facts.loaded
    ]


def _skipped_files(launch: Launch, evidence: Evidence) -> list[tuple[str, str, str]]:
    troubles = []
    for name, file in launch.checks.items():
        own = evidence.by_file.get(name, [])
        if not any(check.outcome == "passed" for check in own):
            cause = f"all its checks were skipped: {own[0].message if own else 'no reason given'}"
            troubles.append((file.name, cause, "Meet that need, or drop the file here."))
    return troubles


def _ending(cell: Cell, execution: Execution) -> str:
    if execution.timed_out:
        return f"still running at the time limit of {cell.settings.timeout:g} s"
    if execution.exit_code in FROM_OUTSIDE:
        return f"the process was stopped from outside (signal {FROM_OUTSIDE[execution.exit_code]})"
    if execution.exit_code in CRASHES:
        return f"the process died of {CRASHES[execution.exit_code]}"
    return f"the process ended early, with exit code {execution.exit_code}"
