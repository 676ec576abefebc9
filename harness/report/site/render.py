"""Result files to a site, one cell at a time, so that memory holds only the table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.builds.cache import digest
from harness.domain.cell import ANY_DEVICE
from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.report.site.cell_page import render_cell
from harness.report.site.charts import Bars, draw_bars
from harness.report.site.folder import stamp
from harness.report.site.memory import Memory, Rendered, remembering
from harness.report.site.overview import render_overview
from harness.report.site.ownership import PAGES, SiteFolder
from harness.report.site.table import Entry
from harness.results.store import ID_IN_NAME, Stored, Unreadable, cell_and_time, read_result, stand_ins

ABSURD = (ArithmeticError, ValueError, LookupError, TypeError)  # of figures that are well formed, and no more


def render_site(files: Mapping[str, str], out: Path, progress: Progress) -> list[Entry]:
    """From each result file's stamp. Returns the table's entries."""
    with remembering(out) as (old, new):
        site = Site(SiteFolder(out), old, new, progress)
        cells = site.sort_into_cells(files)
        for number, cell in enumerate(sorted(cells), 1):
            site.add_cell(cell, {path: files[path] for path in cells[cell]}, f"cell {number} of {len(cells)}")
        for cell in _found_since([rendered.entry for rendered in new.cells.values()]):
            del new.cells[cell]
        entries = [rendered.entry for rendered in new.cells.values()]
        if files and not entries and not (site.unread and site.folder.is_site):  # a site must not stay green
            raise InputError("No result could be read, so the site was left as it is.", "See the lines above.")
        unknown = sorted(site.unread.keys() - {cell[:ID_IN_NAME] for cell in new.cells})
        overview = render_overview(entries, unknown, site.draw, site.recall)
        marks = {name: mark for rendered in new.cells.values() for name, (_, mark) in rendered.outputs.items()}
        for name, text in sorted(overview.items(), key=lambda item: item[0] not in PAGES):
            marks[name] = site.folder.write(name, text)[1]
        site.folder.finish(marks)
    return entries


def _found_since(entries: Sequence[Entry]) -> list[str]:
    """The cells that stood for a card that `auto` did not find, where one of that vendor has been measured since."""
    measured = sorted(
        (one.time, entry.vendor)
        for entry in entries
        for one in entry.results
        if one.evidence == "measured" and one.driver
    )
    newest = {vendor: time for time, vendor in measured}
    absent = (entry for entry in entries if entry.device == ANY_DEVICE and entry.status == "untested")
    return [entry.id for entry in absent if entry.vendor in newest and entry.results[0].time < newest[entry.vendor]]


@dataclass
class Site:
    folder: SiteFolder
    old: Memory
    new: Memory
    progress: Progress
    unread: dict[str, list[Path]] = field(default_factory=dict)  # by the cell in their names

    def _skip(self, path: Path, why: object) -> None:
        self.progress.say(f"Skipped {path}: {why}")
        if named := cell_and_time(path):
            self.unread.setdefault(named[0], []).append(path)

    def _read(self, path: str) -> Stored | None:
        try:
            return Stored(read_result(Path(path)), Path(path))
        except Unreadable as why:
            self._skip(Path(path), why)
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
        inputs, known, out = digest(files), self.old.cells.get(cell), self.folder.out
        if (
            known
            and known.inputs == inputs
            and cell[:ID_IN_NAME] not in self.unread
            and all(stamp(f"{out}/{name}") == then for name, (then, _) in known.outputs.items())
        ):
            self.new.cells[cell] = known
            return
        if len(self.new.cells) % 100 == 99:
            self.progress.detail(place)
        stored = [item for item in map(self._read, files) if item]
        try:
            entry, texts = self._render(cell, stored)
        except ABSURD:
            if not (stored := [item for item in stored if self._renders(item)]):
                return
            entry, texts = self._render(cell, stored)
        outputs = {name: self.folder.write(name, text) for name, text in texts.items()}
        is_whole = cell[:ID_IN_NAME] not in self.unread and len(stored) == len(
            files
        )  # else it is done afresh next time
        self.new.cells[cell] = Rendered(inputs=inputs if is_whole else "", entry=entry, outputs=outputs)

    def _render(self, cell: str, stored: list[Stored]) -> tuple[Entry, dict[str, str]]:
        return render_cell([*stored, *stand_ins(self.unread.get(cell[:ID_IN_NAME], ()), stored)])

    def _renders(self, item: Stored) -> bool:
        try:
            render_cell([item])
        except ABSURD:
            self._skip(item.path, "it is damaged.")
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
