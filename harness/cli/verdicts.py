"""What `compare` and `bisect` print."""

import sys
from itertools import groupby

from harness.domain.cell import LABELS
from harness.domain.comparison import Boundary, Gate
from harness.domain.execution import printable
from harness.report.wording import gate_summary, signed, subject, what_changed


def _line(text: str) -> str:
    """One line for each verdict, whatever a stored text holds."""
    return printable(text).replace("\n", " ")


def show_gate(gate: Gate, only_warnings: bool) -> None:
    lines = []
    for (cell, changed), rows in groupby(gate.comparisons, lambda row: (row.cell, what_changed(row))):
        lines += ["", cell, *([f"  {changed}"] if changed else [])]
        for row in rows:
            verdict = row.verdict.upper() if row.fails else row.verdict
            lines.append(f"  {subject(row):15} {verdict:15}{signed(row.change):>7}  {row.reason}")
    if not only_warnings:
        print(*map(_line, lines), "", gate_summary(gate), sep="\n", flush=True)
    for warning in gate.warnings:
        print(_line(f"warning: {warning}"), file=sys.stderr)


def show_boundary(boundary: Boundary) -> None:
    label = LABELS[boundary.axis]
    lines = [
        f"{label} {step.version:10}{step.verdict:9}{step.status:9}{step.reason}".rstrip() for step in boundary.steps
    ]
    what = "is slower" if boundary.kind == "slowdown" else "fails"
    good = "is good" if boundary.on_device else "builds and loads (it did not run on a device)"
    lines += ["", f"{label} {boundary.good} {good}, and {boundary.bad} {what}: {boundary.reason}"]
    if boundary.undecided:
        lines.append(f"Between them, {', '.join(boundary.undecided)} could not be judged.")
    print(*map(_line, lines), sep="\n")
