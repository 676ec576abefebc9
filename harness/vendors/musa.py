"""Moore Threads cards, through mthreads-gmi."""

import json
import re
from contextlib import suppress

from harness.domain.host import Card, PassThrough
from harness.vendors.vendor import Vendor, tool_output, visible


def from_json() -> list[Card]:
    with suppress(ValueError, KeyError, TypeError):
        data = json.loads(tool_output("mthreads-gmi", "--query", "--json"))
        driver = data["Driver Version"]
        return [Card("musa", gpu["Product Name"], int(gpu["Index"]), driver=driver) for gpu in data["GPU"]]
    return []


def from_table() -> list[Card]:
    table = tool_output("mthreads-gmi")
    driver = re.search(r"Driver Version:\s*(\S+)", table)
    rows = re.findall(r"(?m)^(\d+)\s+(MTT [^|\n]*?)\s*\|", table)
    return [Card("musa", name, int(index), driver=driver[1] if driver else None) for index, name in rows]


VENDOR = Vendor(
    label="Moore Threads",
    toolkit="musa",
    detect=lambda: visible(from_json() or from_table(), "MUSA_VISIBLE_DEVICES"),
    pass_through=lambda card: PassThrough(runtime="mthreads", env={"MTHREADS_VISIBLE_DEVICES": str(card.index)}),
    select=lambda card: {"MUSA_VISIBLE_DEVICES": str(card.index)},
    witness=lambda card, _env: {"device_name": card.name},
)
