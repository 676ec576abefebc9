"""Results and comparisons as a short Markdown page, for a CI job or a pull request."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from harness.domain.comparison import Gate
from harness.domain.execution import plain
from harness.domain.result import Finding, Result
from harness.report.wording import STATUSES, gate_summary, own_timings, rate, signed, subject, what_changed

MOST_ROWS, MOST_CHARACTERS = 300, 600  # GitHub drops a summary of over 1 MiB
SPEEDS = ("train", "generate")


def text(words: str) -> str:
    """On one line, and no markup, link or HTML."""
    line = " ".join(plain(words).split())
    line = line if len(line) <= MOST_CHARACTERS else line[:MOST_CHARACTERS] + "..."
    return re.sub(r"[\\`*_\[\]<>|~&$@#]|:(?=//)|(?<=www)\.", r"\\\g<0>", line)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
    more = ["", f"{len(lines) - 2 - MOST_ROWS} more rows are left out."] * (len(lines) - 2 > MOST_ROWS)
    return [*lines[: MOST_ROWS + 2], *more, ""]


def _cells(results: Sequence[Result]) -> list[str]:
    rows = []
    for result in sorted(results, key=lambda one: one.status not in ("fail", "error")):
        speeds = {one.name: rate(one.speed) for one in result.benchmarks if not one.is_own}
        expected = " (expected)" * (result.is_excused)
        notes = [f"{one.cause} Fix: {one.fix}" for one in result.findings[:1]] or [result.workaround or ""]
        status = f"{text(STATUSES[result.status].sign)} {result.status}{expected}"
        rows.append([text(result.id), status, *(speeds.get(name, "") for name in SPEEDS), text(notes[0])])
    counts = Counter(result.status for result in results)
    profiles = sorted({result.profile for result in results if result.benchmarks and result.profile})
    units = f" Speeds are tokens per second, in the {text(' and '.join(profiles))} profile." * bool(profiles)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    return ["## gpumatrix", "", f"{tally}.{units}", "", *_table(("Cell", "Status", "Train", "Generate", "Note"), rows)]


def _own_benchmarks(results: Sequence[Result]) -> list[str]:
    rows = [[text(result.id), text(name), time] for result in results for name, time in own_timings(result)]
    return _table(("Cell", "Your benchmark", "Per call"), rows) if rows else []


def _comparisons(gate: Gate) -> list[str]:
    rows = [
        [
            text(row.cell),
            text(subject(row)),
            f"**{row.verdict}**" if row.fails else row.verdict,
            signed(row.change),
            text(row.reason),
            text(what_changed(row)),
        ]
        for row in sorted(gate.comparisons, key=lambda row: not row.fails)
    ]
    warnings = [line for warning in gate.warnings for line in (f"> **{text(warning)}**", "")]
    table = _table(("Cell", "What", "Verdict", "Speed", "Why", "Changes"), rows)
    return ["## gpumatrix: against the baseline", "", *warnings, gate_summary(gate), "", *table]


def markdown(results: Sequence[Result], gate: Gate | None, unmet: Sequence[Finding] = ()) -> str:
    cells = [*_cells(results), *_own_benchmarks(results)] if results else []
    warnings = [line for one in unmet for line in (f"> **{text(one.cause)}** {text(one.fix)}", "")]
    return "\n".join([*(_comparisons(gate) if gate else []), *cells, *warnings])
