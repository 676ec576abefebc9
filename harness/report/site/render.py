"""Result files to a site, one cell at a time, so that memory holds only the table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.builds.cache import digest
from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.report.site.cell_page import render_cell
from harness.report.site.charts import Bars, draw_bars
from harness.report.site.folder import put, stamp
from harness.report.site.memory import Memory, Rendered, remembering
from harness.report.site.overview import render_overview
from harness.report.site.ownership import SIGNED, remove_others
from harness.report.site.table import Entry
from harness.results.store import Stored, Unreadable, read_result

ABSURD = (ArithmeticError, ValueError, LookupError, TypeError)  # of figures that are well formed, and no more


def render_site(files: Mapping[str, str], out: Path, progress: Progress) -> list[Entry]:
    """From each result file's stamp. Returns the table's entries."""
    with remembering(out) as (old, new):
        site = Site(out, old, new, progress)
        cells = site.sort_into_cells(files)
        for number, cell in enumerate(sorted(cells), 1):
            site.add_cell(cell, {path: files[path] for path in cells[cell]}, f"cell {number} of {len(cells)}")
        entries = [rendered.entry for rendered in new.cells.values()]
        if files and not entries:
            raise InputError("No result could be read, so the site was left as it is.", "See the lines above.")
        overview = render_overview(entries, site.draw, site.recall)
        for name, text in sorted(overview.items(), key=lambda item: item[0] not in SIGNED):
            put(out / name, text)
        remove_others(out, {*overview, *(name for rendered in new.cells.values() for name in rendered.outputs)})
    return entries


@dataclass
class Site:
    out: Path
    old: Memory
    new: Memory
    progress: Progress

    def _skip(self, path: str, why: object) -> None:
        self.progress.say(f"Skipped {path}: {why}")

    def _read(self, path: str) -> Stored | None:
        try:
            return Stored(read_result(Path(path)), Path(path))
        except Unreadable as why:
            self._skip(path, why)
        return None

    def sort_into_cells(self, files: Mapping[str, str]) -> dict[str, list[str]]:
        cells: dict[str, list[str]] = {}
        for path, now in sorted(files.items()):
            then, cell = self.old.files.get(path, (None, ""))
            if then != now:
                if not (stored := self._read(path)):
                    continue
                cell = stored.result.id
            self.new.files[path] = (now, cell)
            cells.setdefault(cell, []).append(path)
        return cells

    def add_cell(self, cell: str, files: Mapping[str, str], place: str) -> None:
        inputs, known = digest(files), self.old.cells.get(cell)
        if (
            known
            and known.inputs == inputs
            and all(stamp(f"{self.out}/{name}") == then for name, then in known.outputs.items())
        ):
            self.new.cells[cell] = known
            return
        if len(self.new.cells) % 100 == 99:
            self.progress.detail(place)
        stored = [item for item in map(self._read, files) if item]
        try:
            entry, texts = render_cell(stored)
        except ABSURD:
            stored, inputs = [item for item in stored if self._renders(item)], ""  # so that it is named next time too
            if not stored:
                return
            entry, texts = render_cell(stored)
        outputs = {name: put(self.out / name, text) for name, text in texts.items()}
        self.new.cells[cell] = Rendered(inputs=inputs, entry=entry, outputs=outputs)

    def _renders(self, item: Stored) -> bool:
        try:
            render_cell([item])
        except ABSURD:
            self._skip(str(item.path), "it is damaged.")
            return False
        return True

    def recall(self, entry: Entry, kind: str, facts: object, make: Callable[[], str]) -> str:
        pieces = self.new.cells[entry.id].pieces
        if kind not in pieces or pieces[kind][0] != repr(facts):
            pieces[kind] = repr(facts), make()
        return pieces[kind][1]

    def draw(self, chart: Bars) -> str:
        key = digest(repr(chart))
        self.new.charts[key] = self.old.charts.get(key) or draw_bars(chart)
        return self.new.charts[key]
