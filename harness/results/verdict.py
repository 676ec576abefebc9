"""From a run's evidence to a status, and from statuses to an exit code."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.advice.diagnosis import fix_for, host_trouble
from harness.domain.cell import Cell
from harness.domain.execution import Execution
from harness.domain.result import PASSING, Benchmark, Check, Finding, Result, Status
from harness.results.evidence import Evidence

# Green needs these to have passed, not merely nothing to have failed.
FOR_BUILT = ("import", "libraries")
ANSWERS = ("logits", "training", "generation", "convolution")
FOR_PASS = (*FOR_BUILT, "device", *(f"{name}[fp32]" for name in ANSWERS), "libraries-after-use")
SIGNALS = {132: "an illegal instruction", 134: "an abort", 135: "a bus error", 139: "a segmentation fault"}
STOPPED_FROM_OUTSIDE = (129, 130, 137, 143)


@dataclass(frozen=True)
class Verdict:
    status: Status
    stage: str | None = None
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    benchmarks: list[Benchmark] = field(default_factory=list)


def judge(cell: Cell, on_device: bool, execution: Execution, evidence: Evidence) -> Verdict:
    checks, trouble = list(evidence.checks), None
    if not evidence.done or execution.exit_code:
        last = f"after {checks[-1].name}" if checks else "start"
        name, message = evidence.running or last, _ending(cell, execution)
        if not execution.timed_out and execution.exit_code in STOPPED_FROM_OUTSIDE:
            trouble = name, message, "Check the free memory and that the engine kept running, then run again."
        elif name == "start" and execution.exit_code not in SIGNALS:
            trouble = name, message, "The workload did not start; the log says why."
        checks.append(Check(name=name, outcome="skipped" if trouble else "failed", message=message))

    failed = [check for check in checks if check.outcome == "failed"]
    faults = [check for check in failed if not host_trouble(check.message)]
    if faults:
        findings = [Finding(cause=f"{check.name}: {check.message}", fix=fix_for(check)) for check in faults]
        return Verdict("fail", faults[0].name, findings, checks)
    if failed:
        trouble = failed[0].name, failed[0].message, str(host_trouble(failed[0].message))
    passed = {check.name for check in checks if check.outcome == "passed"}
    absent = [name for name in _required(cell, on_device, evidence) if name not in passed]
    if absent and not trouble:
        trouble = absent[0], "this check did not run", "Look in the log for what skipped it."
    for file in cell.settings.checks if on_device and not trouble else ():
        own = [check for check in checks if check.name.partition("::")[0] == file.name]
        if not any(check.outcome == "passed" for check in own):
            reason = own[0].message if own else "no reason given"
            trouble = file.name, f"all its checks were skipped: {reason}", "Meet that need, or drop the file here."
    if trouble:
        stage, message, fix = trouble
        return Verdict("error", stage, [Finding(cause=f"{stage}: {message}", fix=fix)], checks)
    if not on_device:
        return Verdict("built", checks=checks)
    return Verdict("workaround" if cell.workaround else "pass", checks=checks, benchmarks=evidence.benchmarks)


def _required(cell: Cell, on_device: bool, evidence: Evidence) -> list[str]:
    if not on_device:
        return list(FOR_BUILT)
    precisions = {cell.settings.dtype or "fp32", *(benchmark.dtype for benchmark in evidence.benchmarks)}
    return [*FOR_PASS, *(f"{name}[{precision}]" for precision in sorted(precisions) for name in ANSWERS)]


def _ending(cell: Cell, execution: Execution) -> str:
    if execution.timed_out:
        return f"still running at the time limit of {cell.settings.timeout:g} s"
    if execution.exit_code in STOPPED_FROM_OUTSIDE:
        return f"the process was stopped from outside (signal {execution.exit_code - 128})"
    if execution.exit_code in SIGNALS:
        return f"the process died of {SIGNALS[execution.exit_code]}"
    return f"the process ended early, with exit code {execution.exit_code}"


def exit_code(results: Sequence[Result], strict: bool = False) -> int:
    """0, 1 or 3, as docs/commands.md gives them."""
    bad: tuple[Status, ...] = ("fail", "incompatible")
    excused = [result for result in results if result.expect == "fail" and result.status in bad]
    statuses = [result.status for result in results if result not in excused]
    if "fail" in statuses or (statuses and {result.status for result in results} == {"incompatible"}):
        return 1
    surprise = any(result.expect == "fail" and result.status in PASSING for result in results)
    if strict and (surprise or {"partial", "untested", "incompatible"} & set(statuses)):
        return 1
    tested = {*PASSING, "built"} & set(statuses) or any(result.status == "fail" for result in excused)
    nothing_left = bool(excused) and not statuses
    return 0 if "error" not in statuses and (tested or nothing_left) else 3
