"""Validate the file and the flags once, and turn a mistake into its place, cause and fix."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.domain.errors import InputError
from harness.domain.options import Options
from harness.matrix.document import Document, Location, read_document
from harness.matrix.schema import Flags, Include, Match, Matrix

DEFAULT_FILE = Path("matrix.yaml")


@dataclass(frozen=True)
class Request:
    matrix: Matrix
    flags: Flags
    document: Document
    file: Path | None


def load_flags(options: Options) -> Flags:
    given = {
        name: getattr(options, name) for name in Flags.model_fields if getattr(options, name) not in (None, (), [])
    }
    try:
        return Flags.model_validate({k: list(v) if isinstance(v, tuple) else v for k, v in given.items()})
    except ValidationError as error:
        details = error.errors()[0]
        cause, fix = _explain(details, Flags)
        raise InputError(f"--{str(details['loc'][0]).replace('_', '-')}: {cause}", fix) from None


def load(options: Options) -> Request:
    flags = load_flags(options)
    file = Path(options.file) if options.file else DEFAULT_FILE if DEFAULT_FILE.exists() else None
    document = read_document(file) if file else Document("flags", {})
    try:
        matrix = Matrix.model_validate(document.data)
    except ValidationError as error:
        # A misspelt key first: it is often why another is missing.
        details = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise document.error(_written(details["loc"], document), *_explain(details, Matrix)) from None
    _check_modes(matrix, document)
    return Request(matrix, flags, document, file)


def _check_modes(matrix: Matrix, document: Document) -> None:
    if sum(len(at) == 2 and at[0] == "modes" for at in document.lines) > len(matrix.modes):
        raise document.error(("modes",), "two modes would have the same name in an id.", "Rename one.")
    named: dict[str, Sequence[Include | Match]]
    named = {"include": matrix.include, "exclude": matrix.exclude, "overrides": [o.match for o in matrix.overrides]}
    for key, entries in named.items():
        for index, entry in enumerate(entries):
            for mode in set(entry.mode) - set(matrix.modes):
                raise document.error((key, index), f"there is no mode `{mode}`.", "Add it under `modes`.")


def _written(location: Location, document: Document) -> Location:
    """Without the steps that validation adds, such as the index of a single value that stands for a list."""
    written: Location = ()
    for step in location:
        if (*written, step) in document.lines:
            written = (*written, step)
    return written


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _keys_at(location: Location, model: type[BaseModel]) -> list[str]:
    for step in location:
        if step in model.model_fields:
            model = next(_models(model.model_fields[str(step)].annotation), model)
    return sorted(model.model_fields)


def _explain(details: ErrorDetails, model: type[BaseModel]) -> tuple[str, str]:
    kind, location, value = details["type"], details["loc"], details["input"]
    key = next((step for step in reversed(location) if isinstance(step, str)), "the file")
    if kind == "extra_forbidden":
        keys = _keys_at(location[:-1], model)
        close = difflib.get_close_matches(key, keys, n=1)
        others = f"The keys here are: {', '.join(keys)}. A matrix from a newer gpumatrix needs an upgrade."
        fix = f"Did you mean `{close[0]}`?" if close else others
        if key.isdigit():
            fix = "A comma ends a value here. Write numbers like 12.8 or 1600, and a list in [brackets]."
        return f"`{key}` is not a key here.", fix
    if kind == "missing":
        return f"`{key}` is missing.", f"Add `{key}: ...` to this entry."
    if value is None:
        return f"`{key}` has no value.", "Give it one, or remove it."
    if kind == "value_error":
        cause, fix = details["ctx"]["error"].args
        return cause, fix
    if kind in ("model_type", "dict_type"):
        return f"{key if not location else f'`{key}`'} must hold keys with values.", "Write them as `key: value`."
    if kind == "string_type":
        return f"`{key}` holds a list or a mapping where text belongs.", "Check the indentation; quote text with `: `."
    return f"`{value}` is not a valid {key}.", details["msg"].replace("Input", "It", 1).split(", unable")[0] + "."
