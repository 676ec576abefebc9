"""The files that speak of all the cells: the table, the speeds, the exports."""

import json
from collections import Counter
from collections.abc import Callable, Sequence

from markupsafe import Markup

from harness.domain.cell import PLUS
from harness.report.site import exports
from harness.report.site.badges import overview_badges
from harness.report.site.charts import Bars
from harness.report.site.layout import Grid, filter_versions, footnotes, foremost, grids, notes_of
from harness.report.site.markdown import as_markdown
from harness.report.site.ownership import WHOLE_TABLE
from harness.report.site.picks import picks
from harness.report.site.rankings import MOST_BARS, MOST_ROWS, rankings
from harness.report.site.table import Entry, Recall
from harness.report.site.templates import asset, fill, macro

FIRST_PAGE_CELLS = 500


def _is_cpu_speed(entry: Entry) -> bool:
    return entry.vendor == "cpu" and bool(entry.results[0].speeds)


def render_overview(
    entries: Sequence[Entry], unknown: Sequence[str], draw: Callable[[Bars], str], recall: Recall
) -> dict[str, str]:
    """From entries in the order of their ids. `unknown` are the cells of which no result can be read."""
    whole = grids(entries)
    newest = max((result.time for entry in entries for result in entry.results), default=None)
    facts = {
        "total": len(entries),
        "counts": Counter(entry.status for entry in entries),
        "evidence": Counter(entry.evidence for entry in entries),
        "present_vendors": list(dict.fromkeys(grid.vendor for grid in whole)),
        "versions": filter_versions(entries),
        "newest": newest,
        "unknown": unknown,
    }
    processors = {(one.results[0].device_name or "").split(PLUS)[0] for one in entries if _is_cpu_speed(one)}

    def table(shown: Sequence[Grid], rest: str | None = None) -> str:
        notes, kind = footnotes(shown), "first page" if rest else "table"

        def tile(entry: Entry) -> Markup:
            given = [notes[note] for note in notes_of(entry)], len(processors) > 1
            return Markup(recall(entry, kind, given, lambda: macro("tile.html.j2", "tile")(entry, *given)))

        return fill("table.html.j2", grids=shown, notes=notes, tile=tile, rest=rest, **facts)

    files = {
        "assets/site.css": asset("site.css"),
        "assets/site.js": asset("site.js"),
        "assets/picks.js": f"const PICKS = {json.dumps(picks(entries), separators=(',', ':'))};\n",
        "speed.html": fill(
            "speed.html.j2",
            rankings=rankings(entries),
            draw=lambda chart: Markup(draw(chart)),
            most_bars=MOST_BARS,
            most_rows=MOST_ROWS,
            newest=newest,
        ),
        "table.md": as_markdown(whole, recall=recall),
        "table.csv": exports.as_csv(entries, recall),
        "table.json": exports.as_json(entries),
        exports.SCHEMA: exports.schema(),
        **overview_badges(entries, unknown),
    }
    if len(entries) <= FIRST_PAGE_CELLS:
        return files | {"index.html": table(whole)}
    return files | {
        WHOLE_TABLE: table(whole),
        "index.html": table(grids(foremost(whole, FIRST_PAGE_CELLS)), WHOLE_TABLE),
    }
