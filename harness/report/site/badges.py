"""SVG badges: one for each cell, for each device, and for the whole table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from harness.domain.cell import slug
from harness.report.site.layout import DOT, card_of, stack_of
from harness.report.site.standing import IN_DOUBT, file_name
from harness.report.site.table import Entry
from harness.report.site.templates import fill

# Green is only for what was measured. Each takes white letters at 4.5 to 1 or more.
GREEN, AMBER, RED, BLUE, VIOLET, GREY = "#1a7f37", "#9a6700", "#cf222e", "#0969da", "#8250df", "#6e7781"
SAID = {
    "pass": ("pass", GREEN),
    "workaround": ("pass with workaround", GREEN),
    "partial": ("partial", AMBER),
    "disagree": ("disagree", AMBER),
    "fail": ("fail", RED),
    "built": ("built, not run", BLUE),
    "incompatible": ("predicted incompatible", VIOLET),
    "untested": ("untested", GREY),
    "error": ("unknown", GREY),
}
LONGEST = 200


def _badge(label: str, message: str, colour: str) -> str:
    texts = [re.sub(r"[\s\ufffe\uffff]+", " ", text)[:LONGEST] for text in (label, message)]
    # The text is stretched to this length, so a guess at the font will do.
    widths = [
        sum(4 if sign in " .,:il1t\N{MIDDLE DOT}" else 8 if sign.isupper() else 7 for sign in text) for text in texts
    ]
    return fill("badge.svg.j2", texts=texts, widths=widths, colour=colour)


def cell_badge(entry: Entry) -> str:
    stack, (message, colour) = stack_of(entry), SAID[entry.status]
    message = entry.word if entry.status == "disagree" else message
    is_quick = entry.results[0].profile == "quick" and colour == GREEN
    return _badge(DOT.join([card_of(entry), stack.title, stack.detail]), message + " (quick)" * is_quick, colour)


def _tally(label: str, entries: Sequence[Entry], unknown: int) -> str:
    counts = Counter[str](entry.status for entry in entries)
    words = [f"{counts[status]} {said.replace(',', ' and')}" for status, (said, _) in SAID.items() if counts[status]]
    words += [f"{unknown} unreadable"] * bool(unknown)
    colours = {SAID[status][1] for status in counts}
    is_in_doubt = unknown or any(IN_DOUBT in result.remarks for entry in entries for result in entry.results)
    if GREEN in colours or AMBER in colours:
        colour = AMBER if colours & {AMBER, RED} or is_in_doubt else GREEN
    else:
        colour = next((one for one in (RED, BLUE, VIOLET) if one in colours), GREY)
    return _badge(label, ", ".join(words).replace(" and not run", " only") or "no results", colour)


def overview_badges(entries: Sequence[Entry], unknown: Sequence[str]) -> Mapping[str, str]:
    devices: dict[str, list[Entry]] = {}
    for entry in entries:
        name = slug(card_of(entry).replace("\N{MULTIPLICATION SIGN} ", "x"))
        devices.setdefault(file_name(name or entry.device), []).append(entry)
    badges = {}
    for name, found in devices.items():
        own = sum(cell.startswith(f"{slug(found[0].device)}-") for cell in unknown)
        badges[f"badges/devices/{name}.svg"] = _tally(card_of(found[0]), found, own)
    return badges | {"badges/summary.svg": _tally("gpumatrix", entries, len(unknown))}
