"""The table as Markdown."""

from collections.abc import Sequence

from harness.report.site.layout import Grid, Heading, footnotes, notes_of
from harness.report.site.table import Entry, Recall, afresh
from harness.report.summary import text
from harness.report.wording import EVIDENCE_WORDS, LOOKS, rate

KEY = "Speeds are in tokens per second. A bold status was measured, and one in italics was not run at all."


def _heading(heading: Heading) -> str:
    return text(heading.title) + f"<br><sub>{text(heading.detail)}</sub>" * bool(heading.detail)


def _tile(entry: Entry, marks: str, site: str) -> str:
    look, first = LOOKS[entry.status], entry.results[0]
    emphasis = {"measured": "**", "built": ""}.get(entry.evidence, "_")
    lines = [
        f"[{text(look.sign)} {emphasis}{entry.word}{emphasis}]({site}{entry.page})"
        + f"<sup>{marks}</sup>" * bool(marks)
    ]
    if entry.status == "disagree":
        sides = (
            f"{one.status} {one.time:%Y-%m-%d}" + f", driver {one.driver}" * bool(one.driver) for one in entry.results
        )
        small = list(dict.fromkeys(sides))
    else:
        lines += [", ".join(f"{one.name} {rate(one.tokens_per_second)}" for one in first.speeds[:2])] * bool(
            first.speeds
        )
        driver = f", driver {first.driver}" * bool(first.driver)
        small = [f"{EVIDENCE_WORDS[entry.evidence].lower()} {first.time:%Y-%m-%d}{driver}", *first.remarks]
    return "<br>".join([*lines, f"<sub>{text('; '.join(small))}</sub>"])


def as_markdown(shown: Sequence[Grid], site: str = "", left_out: int = 0, recall: Recall = afresh) -> str:
    """`site` is what each link starts with."""
    notes, lines = footnotes(shown), list[str]()

    def tile(entry: Entry) -> str:
        marks = ",".join(str(notes[note]) for note in notes_of(entry))
        return recall(entry, "markdown", marks, lambda: _tile(entry, marks, site))

    for grid in shown:
        rows = [[text(grid.title), *map(_heading, grid.columns)], ["---"] * (len(grid.columns) + 1)]
        for stack, row in grid.rows.items():
            tiles = ["<br>".join(map(tile, row.get(column, ()))) for column in grid.columns]
            rows.append([_heading(stack), *tiles])
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    lines += [f"{number}. {kind}: {text(words)}" for (kind, words), number in notes.items()] + [""] * bool(notes)
    more = f" {left_out:,} more cells are left out here." * bool(left_out)
    return "\n".join([*lines, f"{KEY if shown else 'No results yet.'}{more} [The whole report]({site}index.html)", ""])
