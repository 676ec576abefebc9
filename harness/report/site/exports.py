"""The table for programs and spreadsheets."""

import csv
import io
import json
import re
from collections.abc import Sequence
from functools import partial

from harness.domain.cell import LABELS
from harness.domain.execution import plain
from harness.report.site.standing import RANKED
from harness.report.site.table import Entry, Recall, Speed, Table

SCHEMA = "table.schema.json"
OF_CELL = ("device", "vendor", "count", "declared_driver", "mode", "name")
OF_RESULT = ("status", "evidence", "host", "runner", "device_name", "driver", "profile", "weights", "price")
WORDS = ("workaround", "note", "cause", "fix")
OF_SPEED = [name for name in Speed.model_fields if name != "name"]
# At the start, and after a semicolon, where a spreadsheet in much of Europe starts a new field.
FORMULA = re.compile(r"""(^|;)(?=[\s"\u200b-\u200f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def as_json(entries: Sequence[Entry]) -> str:
    """A line for each cell, so that a new result is a small change."""
    cells = ",\n".join(entry.model_dump_json() for entry in entries)
    return f'{{"$schema": "{SCHEMA}", "format": {Table(cells=[]).format}, "cells": [\n{cells}\n]}}\n'


def schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Table.model_json_schema(mode="serialization"), indent=2) + "\n"


def _field(value: object) -> object:
    return FORMULA.sub(r"\1'", " ".join(plain(value).split())) if isinstance(value, str) else value


def _rows(entry: Entry) -> str:
    out = io.StringIO()
    for result in entry.results:
        timed = {speed.name: speed for speed in result.speeds}
        row = [entry.id, entry.status, *(getattr(entry, name) for name in OF_CELL)]
        row += [result.time.isoformat(timespec="seconds"), *(getattr(result, name) for name in OF_RESULT)]
        row += [found.get(name) for found in (entry.declared, result.loaded) for name in LABELS]
        row += [getattr(timed.get(name), key, None) for name in RANKED for key in OF_SPEED]
        row += [*(getattr(result, name) for name in WORDS), entry.page]
        csv.writer(out, lineterminator="\n").writerow(map(_field, row))
    return out.getvalue()


def as_csv(entries: Sequence[Entry], recall: Recall) -> str:
    """A row for each result that stands."""
    versions = [*LABELS, *(f"loaded_{name}" for name in LABELS)]
    speeds = [f"{name.replace('-', '_')}_{key}" for name in RANKED for key in OF_SPEED]
    heading = ",".join(["id", "cell_status", *OF_CELL, "time", *OF_RESULT, *versions, *speeds, *WORDS, "page"])
    return "".join([f"{heading}\n", *(recall(entry, "csv", None, partial(_rows, entry)) for entry in entries)])
