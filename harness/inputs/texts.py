"""The user's files to one stream of UTF-8, with <|endoftext|> after each text. It is read in pieces."""

import codecs
import csv
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from harness.builds.cache import digest
from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.domain.use import Training
from harness.inputs.encoding import encoding_of

END = "<|endoftext|>"
PIECE = 1 << 20
TABLES, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
LONGEST_ROW = 32 << 20
HEADER_LINES = 20  # a title may stand above the header


def content_key(files: Sequence[Path], asked: Training) -> str:
    """Equal for the same contents, read the same way, wherever the files are."""
    if not files:
        raise InputError("There is no file to train on.", "Name at least one.")
    if asked.encoding:
        try:
            "".encode(asked.encoding)
        except LookupError:
            raise InputError(f"--encoding: `{asked.encoding}` is not known.", "Write one such as cp1252.") from None
    hashes = []
    for path in files:
        if not path.is_file():
            reason = "is not a plain file" if path.exists() else "does not exist"
            raise InputError(f"{path} {reason}.", "Name text, CSV or JSON Lines files; for a folder, FOLDER/*.")
        with path.open("rb") as file:
            hashes.append((hashlib.file_digest(file, "sha256").hexdigest(), _kind(path, asked)))
    return digest(hashes, asked.line_by_line, asked.column, asked.encoding and codecs.lookup(asked.encoding).name)


def _kind(path: Path, asked: Training) -> str:
    suffix = path.suffix.lower()
    return "json" if suffix in JSON_LINES else "table" if suffix in TABLES or asked.column else "text"


def gather(files: Sequence[Path], asked: Training, target: Path, progress: Progress) -> None:
    with target.open("w", encoding="utf-8", errors="replace", newline="") as out:
        for path in files:
            progress.doing(f"reading {path}")
            encoding, is_empty = encoding_of(path, asked.encoding), True
            if not encoding.startswith("utf") and not asked.encoding:
                progress.say(
                    f"{path} is not UTF-8. It is read as {encoding}, the only code page that makes sense of it."
                )
            try:
                with path.open(encoding=encoding) as file:
                    for piece in _pieces(file, path, asked):
                        out.write(piece)
                        is_empty = is_empty and (piece == END or piece.isspace())
            except UnicodeError as error:
                cause = f"{path} is not in {encoding} throughout: {getattr(error, 'reason', error)}."
                raise InputError(cause, "Save it as UTF-8, or name its encoding with --encoding.") from None
            if is_empty:
                raise InputError(
                    f"{path} holds no text, which is too short for one batch.", "Leave it out, or fill it."
                )


def _pieces(file: TextIO, path: Path, asked: Training) -> Iterator[str]:
    kind = _kind(path, asked)
    if kind == "text" and not asked.line_by_line:
        yield from chain(iter(lambda: file.read(PIECE), ""), [END])
    elif kind == "text":
        is_open = False  # a line longer than one piece
        for line in iter(lambda: file.readline(PIECE), ""):
            if is_open or not line.isspace() or (len(line) == PIECE and not line.endswith("\n")):
                is_open = not line.endswith("\n")
                yield from [line] if is_open else [line[:-1], END]
        yield from [END] * is_open
    else:
        is_json = kind == "json" or (path.suffix.lower() not in TABLES and file.read(1) == "{")
        file.seek(0)
        for value in (_json_values if is_json else _table_values)(file, path, asked.column):
            whole = re.sub(r"\r\n?", "\n", value)
            for text in whole.split("\n") if asked.line_by_line else [whole]:
                yield from [text, END] if text.strip() else []


def _chosen(names: Sequence[str], column: str | None) -> str | None:
    """Without --column: the only one, or the one called text."""
    wanted = (column or (names[0] if len(names) == 1 else "text")).strip().lower()
    return column if column in names else next((name for name in names if name.strip().lower() == wanted), None)


def _no_column(path: Path, names: Sequence[str], column: str | None) -> InputError:
    cause = f"{path} has no column `{column}`." if column else f"{path} has several columns."
    return InputError(cause, f"Name one with --column: {', '.join(names)[:300]}.")


def _json_values(file: TextIO, path: Path, column: str | None) -> Iterator[str]:
    name = None
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_ROW), ""), 1):  # a longer one is then no object
        try:
            row = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            row = []
        if isinstance(row, dict):
            name = name or _chosen(list(row), column)
            if name not in row:
                raise _no_column(Path(f"{path}:{number}"), list(row), column or name)
            row = row[name]
            if not isinstance(row, str | None):
                raise InputError(f"{path}:{number}: `{name}` is not text.", "Name another with --column.")
        if not isinstance(row, str | None):
            raise InputError(
                f"{path}:{number}: this is not a JSON object.",
                "Write one on each line; `jq -c '.[]'` does that to a list.",
            )
        yield row or ""


def _table_values(file: TextIO, path: Path, column: str | None) -> Iterator[str]:
    csv.field_size_limit(LONGEST_ROW)
    place, delimiter, names, name = _header(list(islice(file, HEADER_LINES)), path, column)

    def reader(quoting: bool = True) -> Any:
        file.seek(0)
        return csv.reader(
            islice(file, place + 1, None),
            delimiter=delimiter,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            skipinitialspace=len(names) > 1,
        )

    try:  # many programs write tab-separated text without any quoting
        rows = reader(delimiter != "\t" or all(len(row) <= len(names) for row in reader()))
    except csv.Error:
        rows = reader(quoting=False)
    try:
        for row in rows:
            filled = len(row) - next((back for back, cell in enumerate(reversed(row)) if cell.strip()), len(row))
            if len(names) == 1:  # a comma in its text separates nothing
                yield delimiter.join(row)
            elif filled > len(names):
                raise csv.Error(f"it has {filled} fields, and the header {len(names)}")
            elif row != names and names.index(name) < len(row):  # joined files repeat their header
                yield row[names.index(name)]
    except csv.Error as error:
        cause = f"{path}:{place + 1 + rows.line_num}: this row cannot be read: {error}."
        raise InputError(
            cause, f"Put quotes round text that holds {delimiter!r}, and double the quotes inside it."
        ) from None


def _header(head: list[str], path: Path, column: str | None) -> tuple[int, str, list[str], str]:
    """Its line, the delimiter, the names, and the one to read."""
    lines = []
    for place, line in enumerate(head):
        splits = [(delimiter, next(csv.reader([line], delimiter=delimiter))) for delimiter in ",\t;|"]
        delimiter, names = max(splits, key=lambda split: len(split[1]))
        if any(name.strip() for name in names) and not re.match(r"sep=.$|# ", line.strip()):
            lines.append((place, delimiter, names))
    if not lines:
        return len(head), ",", ["text"], "text"
    # A title fills one field. The header is the first line that fills more, or one above it.
    wide = next((n for n, (_, _, names) in enumerate(lines) if sum(bool(name.strip()) for name in names) > 1), 0)
    for place, delimiter, names in reversed(lines[: wide + 1]):
        if name := _chosen(names, column or "text"):
            return place, delimiter, names, name
    has_one_column = len(lines[0][2]) == 1 and any(len(names) == 1 for _, _, names in lines[wide:])
    place, delimiter, names = lines[0 if has_one_column else wide]
    if column or len(names) > 1:
        raise _no_column(path, names, column)
    if not re.fullmatch(r"\w{1,30}", names[0].strip()):
        cause = f"{path} has one column, and its first line does not look like a header."
        raise InputError(cause, "Add a first line that says text, or name the header with --column.")
    return place, delimiter, names, names[0]
