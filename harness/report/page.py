"""The table of stacks by devices, and the page around it."""

from dataclasses import dataclass

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.domain.cell import LABELS, PLUS
from harness.domain.result import Result
from harness.domain.versions import parts
from harness.report.wording import STATUSES, against_limit, contradicts, rate, scaling, soak_summary, timing_notes
from harness.results.latest import latest
from harness.results.store import Stored

LOG_CHARACTERS = 30_000
TOOLKITS = ("cpu", "cuda", "rocm", "musa")
VENDORS = ("cpu", "nvidia", "amd", "musa")


@dataclass(frozen=True)
class Entry:
    result: Result
    anchor: str
    log: str


@dataclass(frozen=True, order=True)
class Heading:
    order: tuple[object, ...]
    title: str
    detail: str


def _position(name: str, names: tuple[str, ...]) -> int:
    return names.index(name) if name in names else len(names)


def row_of(result: Result) -> Heading:
    declared = result.declared
    toolkit = next((name for name in TOOLKITS if name in declared), "cpu")
    title = [f"{LABELS[name]} {declared[name]}" for name in (toolkit, "cudnn") if name in declared] or ["CPU build"]
    detail = [f"{LABELS[name]} {declared[name]}" for name in ("torch", "python") if name in declared]
    versions = [parts(declared.get(name, "")) for name in (toolkit, "torch", "cudnn", "python")]
    labels = [label for label in (result.mode, result.name) if label]
    return Heading((TOOLKITS.index(toolkit), *versions), " · ".join(title), " · ".join(detail + labels))


def column_of(result: Result) -> Heading:
    title = {"cpu": "CPU", "any": "Any card"}.get(result.device, result.device)
    title += f" \N{MULTIPLICATION SIGN} {result.count}" if result.count > 1 and PLUS not in title else ""
    vendor = len(VENDORS) if result.device == "any" else _position(result.vendor, VENDORS)
    return Heading((vendor,), title, f"driver {result.declared_driver}" if result.declared_driver else "")


def _entry(item: Stored) -> Entry:
    log = item.log()
    if len(log) > LOG_CHARACTERS:
        log = f"[the whole log is results/{item.path.with_suffix('.log').name}]\n{log[-LOG_CHARACTERS:]}"
    return Entry(item.result, item.path.stem, log)


def render_page(stored: list[Stored]) -> str:
    entries = [_entry(item) for item in latest(stored)]
    entries.sort(key=lambda entry: (row_of(entry.result), column_of(entry.result), entry.result.time))
    frame = pd.DataFrame(
        {
            "row": [row_of(entry.result) for entry in entries],
            "column": [column_of(entry.result) for entry in entries],
            "status": [entry.result.status for entry in entries],
            "entry": entries,
        }
    )
    table = frame.groupby(["row", "column"])["entry"].agg(list).unstack()
    templates = Environment(
        loader=PackageLoader("harness.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"rate": rate, "scaling": scaling, "soak_summary": soak_summary}
    templates.filters |= {"against_limit": against_limit, "timing_notes": timing_notes}
    templates.tests["contradicted"] = contradicts
    return templates.get_template("index.html.j2").render(
        columns=list(table.columns),
        rows=[(row, [cell if isinstance(cell, list) else [] for cell in cells]) for row, cells in table.iterrows()],
        entries=entries,
        counts=frame["status"].value_counts().to_dict(),
        newest=max((entry.result.time for entry in entries), default=None),
        statuses=STATUSES,
        libraries=LABELS,
    )
