"""Runs cases, judges each against its bound, and shrinks one that is wrong."""

from __future__ import annotations

import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Callable

import torch
from torch import Tensor

from ..backends import FALLBACK, Backend, is_out_of_memory
from .bounds import expanded
from .cases import Case, program_of
from .drawing import SIZES

CLOSE = "torch.testing.assert_close({}, {}, rtol=0, atol={}, equal_nan=True)".format
MOST_SHRINKS = 300
SHRINK_SECONDS = 10
PLAIN_SIZE = 8
FEWEST_CASES = 8  # that a family runs, however slow they are
LEAST_SHARE = 0.25  # of the cases that must run: a sweep that was refused the rest shows too little
# How torch says that a device lacks an operation.
NOT_OFFERED = r"(?i)not ?(currently |yet )?(implemented|available|support)|(un|n't )support|supported devices"


class Refused(Exception):
    """The stack raised an error in place of an answer, and still works."""

    def __init__(self, error: Exception) -> None:
        lacks_memory = is_out_of_memory(error)
        super().__init__("lack of memory" if lacks_memory else _error_line(error))
        text = f"{type(error).__name__}: {error}"
        self.is_a_fault = not (lacks_memory or re.search(NOT_OFFERED, text) or re.match(FALLBACK, text))


@dataclass(frozen=True)
class Wrong:
    case: Case
    how: str
    assertion: str  # the last line of its script
    is_fatal: bool = False  # the device no longer answers


@dataclass
class Outcome:
    """What some cases showed."""

    right: int = 0
    wrong: list[Wrong] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)  # by reason
    answered: set[str] = field(default_factory=set)  # the names of operations
    refused: dict[str, Case] = field(default_factory=dict)  # a case of each, by name
    left_out: int = 0  # for lack of time
    closest: float = 0.0  # the largest error of a right answer, as a share of its bound

    @property
    def shows_enough(self) -> bool:
        return self.right > 0 and self.right >= LEAST_SHARE * (self.right + sum(self.refusals.values()))

    @property
    def never_answered(self) -> dict[str, Case]:
        return {name: case for name, case in self.refused.items() if name not in self.answered}

    def summary(self) -> str:
        words = [f"{self.right} cases were right"]
        if self.left_out:
            words.append(f"{self.left_out} more did not fit in the time")
        if self.never_answered:
            words.append(f"no case ran of {', '.join(self.never_answered)}")
        words += [f"{count} skipped for {reason}" for reason, count in self.refusals.most_common(5)]
        if rest := sum(count for _, count in self.refusals.most_common()[5:]):
            words.append(f"{rest} skipped for other reasons")
        return "; ".join(words)


def _error_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"


def _bound(case: Case, names: dict[str, Any], backend: Backend) -> Tensor:
    """Return the bound of each element of `wanted`. Around a written view it is zero."""
    operation = case.operation
    view = case.view(operation.writes) if operation.writes else ""
    answer = eval(f"wanted{view}", names)
    operands = [names[name] for name in operation.operands if name != "out"]
    values = {name: names[name] for name in (*operation.operands, "p") if name in names}
    known = SimpleNamespace(**values, y=answer, operands=operands, terms=case.terms, dim=case.sizes.get("dim"))
    with torch.no_grad():
        inside = expanded(operation.bound(known, case.rounding(backend)), answer)
    if not view:
        return inside
    bound = torch.zeros_like(names["wanted"])
    eval(f"bound{view}", {"bound": bound}).copy_(inside)
    return bound


def _compare(case: Case, name: str, found: Tensor, wanted: Tensor, bound: Tensor) -> Wrong | float:
    """Return what is wrong with an answer, or else its largest error as a share of the bound."""
    right = "wanted"
    if case.operation.tiled:
        wanted = wanted.expand(3, *wanted.shape)
        right = "wanted.expand_as(found)"
    if found.shape != wanted.shape:
        return Wrong(case, f"the shape is {tuple(found.shape)}, not {tuple(wanted.shape)}", CLOSE(name, right, 0))
    if torch.equal(found, wanted):
        return 0.0
    error = (found - wanted).abs().nan_to_num(math.inf, math.inf)
    error = error.masked_fill(found.isnan() & wanted.isnan(), 0)
    share = (error / bound).nan_to_num(0, math.inf)
    worst = int(share.argmax())
    if share.flatten()[worst] <= 1:
        return float(share.flatten()[worst])
    is_wrong = share > 1
    got, should, allowed = (float(one.expand_as(found).flatten()[worst]) for one in (found, wanted, bound))
    how = f"{int(is_wrong.sum()):,} of {found.numel():,} values are wrong, such as {got:.7g} for {should:.7g}"
    how += f", where rounding explains {allowed:.2g}" if allowed else ", which must be exact"
    widest = float(bound.max())
    if error.max() > 1.01 * widest:
        return Wrong(case, how, CLOSE(name, right, f"{widest:.3g}"))
    return Wrong(case, how, CLOSE(f"{name}.flatten()[{worst}]", f"{right}.flatten()[{worst}]", repr(allowed)))


def run_case(case: Case, backend: Backend, starting: Callable[[str], object] = id) -> Wrong | float:
    """Return what is wrong with the device's answer, or else its largest error as a share of the bound."""
    program = program_of(case, backend)
    names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
    starting(program.script())
    exec("\n".join(program.reference), names)
    wanted = names["wanted"].detach()
    bound = _bound(case, names, backend)
    on_device = compile("\n".join(program.device), "<case>", "exec")
    try:
        exec(on_device, names)  # a backend turns the warning of a fall-back to the CPU into an error
        backend.synchronize()
        runs = names.get("runs", [names["found"]])
    except Exception as error:
        try:
            backend.synchronize()
        except Exception:
            return Wrong(case, f"it left the device unusable: {_error_line(error)}", "", is_fatal=True)
        raise Refused(error) from None
    finally:
        names.clear()  # a comprehension's frame would keep gigabytes until the next collection

    closest = 0.0
    for place, found in enumerate(runs):
        verdict = _compare(case, f"runs[{place}]" if len(runs) > 1 else "found", found.detach(), wanted, bound)
        if isinstance(verdict, Wrong):
            return verdict
        closest = max(closest, verdict)
    if len(runs) > 1 and case.operation.is_repeatable and not torch.equal(*(one.nan_to_num() for one in runs)):
        return Wrong(case, "the two runs differ", CLOSE("runs[0]", "runs[1]", 0))
    return closest


def sweep(
    cases: Iterable[Case], backend: Backend, seconds: float = math.inf, starting: Callable[[str], object] = id
) -> Outcome:
    """Run the cases that fit in the time. `starting` gets each script first, since a kernel may end the process."""
    outcome = Outcome()
    deadline = time.monotonic() + seconds
    for number, case in enumerate(cases):
        if number >= FEWEST_CASES and time.monotonic() > deadline:
            outcome.left_out += 1
            continue
        if case.operation.tiled:  # where the host shares the memory, cached blocks would add up until it is killed
            backend.release_memory()
        try:
            verdict = run_case(case, backend, starting)
        except Refused as refusal:
            outcome.refusals[str(refusal)] += 1
            outcome.refused[case.operation.name] = case
            continue
        outcome.answered.add(case.operation.name)
        if isinstance(verdict, Wrong):
            outcome.wrong.append(verdict)
            if verdict.is_fatal:
                break
        else:
            outcome.right += 1
            outcome.closest = max(outcome.closest, verdict)
    return outcome


def broken_operations(outcome: Outcome, backend: Backend, starting: Callable[[str], object] = id) -> Iterator[Wrong]:
    """Try the plainest case of each operation that never answered. An error is then a fault, unless torch lacks it."""
    for case in outcome.never_answered.values():
        operation = case.operation
        options = {name: choices[0] for name, choices in operation.options.items()}
        sizes = {**dict.fromkeys(operation.sizes, PLAIN_SIZE), **options}
        plain = Case(operation, case.precision, sizes, dict.fromkeys(operation.operands, "plain"), case.seed)
        try:
            if isinstance(verdict := run_case(plain, backend, starting), Wrong):
                yield verdict
        except Refused as refusal:
            if refusal.is_a_fault:
                yield Wrong(plain, f"it raises {refusal}", "")


def _simpler(case: Case) -> Iterator[Case]:
    """Yield cases that differ in one thing, the greatest gains first."""
    if case.manner != "once":
        yield replace(case, manner="once")
    for name, layout in case.layouts.items():
        if layout != "plain":
            yield replace(case, layouts={**case.layouts, name: "plain"})
    for name, choices in case.operation.options.items():
        if case.sizes[name] != choices[0]:
            yield replace(case, sizes={**case.sizes, name: choices[0]})
    for name in sorted(case.operation.sizes, key=case.sizes.__getitem__, reverse=True):
        for size in sorted({size for size in SIZES if size < case.sizes[name]}):
            yield replace(case, sizes={**case.sizes, name: size})


def shrink(wrong: Wrong, backend: Backend, starting: Callable[[str], object] = id) -> Wrong:
    """Return the simplest case found that is still wrong."""
    if wrong.case.operation.tiled:
        return wrong  # its size is the point
    deadline = time.monotonic() + SHRINK_SECONDS
    candidates = _simpler(wrong.case)
    tried: list[Case] = []
    while not wrong.is_fatal and len(tried) < MOST_SHRINKS and time.monotonic() < deadline:
        case = next((one for one in candidates if one not in tried), None)
        if case is None:
            break
        tried.append(case)
        for wrong in sweep([case], backend, starting=starting).wrong:
            candidates = _simpler(wrong.case)
    return wrong
