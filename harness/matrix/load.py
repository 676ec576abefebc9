"""Reads and validates the matrix file and the flags, and turns each mistake into its place, cause and fix."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os.path import isfile  # Path.is_file raises on a long name or an unreadable folder
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.matrix.paths import Mistake
from harness.matrix.schema import ANCHORS_PREFIX, AllSettings, Flags, Include, M, Match, Matrix
from harness.matrix.values import LIST_PACKAGES_FIX
from harness.model.errors import InputError

Location = tuple[str | int, ...]  # the keys and indexes that lead to a value

DEFAULT_FILE = Path("matrix.yaml")
SIZE_LIMIT_BYTES = 1 << 20
VALUE_LIMIT = 100_000  # after aliases are expanded; a long value counts once for each 100 characters
DEPTH_LIMIT = 20
CASE_SENSITIVE = ("env", "modes")  # the keys under these are the user's own words
TOO_LARGE = (
    f"the file nests or expands too far: over {DEPTH_LIMIT} levels or {VALUE_LIMIT:,} values.",
    "Look for an alias that repeats itself, or split the matrix.",
)


class Document:
    """A matrix file as plain data in which every value is text (9.10 is not 9.1), with YAML's mark for each value."""

    def __init__(self, name: str, root: yaml.Node | None = None) -> None:
        self.name = name
        self.marks: dict[Location, yaml.Mark] = {}
        self._size = 0
        self.data = self._convert(root, ()) if root else {}

    def place(self, location: Location) -> str:
        """Return FILE:LINE of a value, or of the nearest one above it that the file has."""
        while location and location not in self.marks:
            location = location[:-1]
        return _place(self.name, self.marks.get(location))

    def error(self, location: Location, cause: str, fix: str) -> InputError:
        return InputError(f"{self.place(location)}: {cause}", fix)

    def as_written(self, location: Location) -> Location:
        """Drop the steps that validation adds, such as the index of a single value that stands for a list."""
        written: Location = ()
        for step in location:
            if (*written, step) in self.marks:
                written = (*written, step)
        return written

    def _count(self, location: Location, values: int) -> None:
        self._size += values
        if len(location) > DEPTH_LIMIT or self._size > VALUE_LIMIT:
            raise self.error(location, *TOO_LARGE)

    def _convert(self, node: yaml.Node, location: Location) -> object:
        self.marks.setdefault(location, node.start_mark)
        self._count(location, 1)
        if isinstance(node, yaml.ScalarNode):
            self._count(location, len(node.value) // 100)
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            self._refuse_decimal_comma(node, location)
            return [self._convert(item, (*location, index)) for index, item in enumerate(node.value)]
        converted = {}
        for key, (mark, value) in self._entries(node, location).items():
            if location or not key.startswith(ANCHORS_PREFIX):
                self.marks[(*location, key)] = mark
                converted[key] = self._convert(value, (*location, key))
        return converted

    def _refuse_decimal_comma(self, node: yaml.SequenceNode, location: Location) -> None:
        """Refuse [12,8], which is valid YAML for two versions and hardly ever what was meant."""
        for first, second in zip(node.value, node.value[1:], strict=False):
            are_numbers = all(isinstance(item.value, str) and item.value.isdigit() for item in (first, second))
            if are_numbers and second.start_mark.index == first.end_mark.index + 1:
                cause = f"{first.value},{second.value} reads as two values."
                raise self.error(location, cause, f"Write {first.value}.{second.value}, or a space after the comma.")

    def _entries(self, node: yaml.Node, location: Location, merges: int = 0) -> dict[str, tuple[yaml.Mark, yaml.Node]]:
        """Return the mark and value of each key of a mapping, and of those that `<<` merges in.

        PyYAML's own merging has no limit on its growth, and lets a repeated key silently replace the first.
        """
        if not isinstance(node, yaml.MappingNode) or merges > DEPTH_LIMIT:
            raise self.error(location, "`<<` must name another mapping.", "Write `<<: *anchor`.")
        if merges:
            self._count(location, 1 + len(node.value))
        merged: dict[str, tuple[yaml.Mark, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Mark, yaml.Node]] = {}
        for key_node, value in node.value:
            place = _place(self.name, key_node.start_mark)
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a word.", "Write `key: value`.")
            if key_node.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    for key, entry in self._entries(source, location, merges + 1).items():
                        merged.setdefault(key, entry)
                continue
            self._count(location, len(key_node.value) // 100)
            key = key_node.value if location and location[-1] in CASE_SENSITIVE else key_node.value.lower()
            if key in own:
                cause = f"{place}: `{key}` is given twice, first on line {own[key][0].line + 1}."
                raise InputError(cause, "Keep one, with all the values in its list.")
            own[key] = key_node.start_mark, value
        return merged | own


@dataclass(frozen=True)
class LoadedMatrix:
    """The validated matrix and flags. With no matrix file, `matrix` is empty and `file` is None."""

    matrix: Matrix
    flags: Flags
    document: Document
    file: Path | None

    @property
    def folder(self) -> Path:
        """The folder from which the matrix's paths start."""
        return self.file.parent.absolute() if self.file else Path.cwd()

    def mistake_at(self, location: Location) -> Mistake:
        return lambda steps, cause, fix: self.document.error((*location, *steps), cause, fix)


def parse_flags(model: type[M], flags: Mapping[str, object]) -> M:
    """Validate those of the flags that are fields of `model`. A mistake names its flag."""
    given = {name: flags[name] for name in model.model_fields if flags.get(name) not in (None, (), [])}
    try:
        return model.model_validate({name: list(one) if isinstance(one, tuple) else one for name, one in given.items()})
    except ValidationError as error:
        details = error.errors()[0]
        cause, fix = _explain(details, model)
        name = str(details["loc"][0])
        place = "TARGET" if name == "targets" else f"--{name.replace('_', '-')}"
        raise InputError(f"{place}: {cause}", fix) from None


def load(flags: Flags) -> LoadedMatrix:
    """Read and validate the matrix that the flags name, or else ./matrix.yaml, which `check` does not use."""
    file = flags.file or (DEFAULT_FILE if DEFAULT_FILE.exists() and not flags.targets else None)
    document = _read_document(file) if file else Document("flags")
    _move_under_vary(document, flags)
    try:
        matrix = Matrix.model_validate(document.data)
    except ValidationError as error:
        # Report a misspelt key first, since it is often why another is missing.
        details = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise document.error(document.as_written(details["loc"]), *_explain(details, Matrix)) from None
    _check_modes(matrix, document)
    _check_packages(matrix, document, file.parent if file else Path())
    return LoadedMatrix(matrix, flags, document, file)


# Reading YAML


class _Loader(yaml.SafeLoader):
    """Stops at the limit on values, where SafeLoader would spend seconds on the rest of a large file."""

    values = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if index is not None:  # a key has no index
            self.values += 1
        if self.values > VALUE_LIMIT:
            raise OverflowError
        return super().compose_node(parent, index)


def _read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(SIZE_LIMIT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.", "Give the path of a matrix file after -f.") from None
    if len(raw) > SIZE_LIMIT_BYTES:
        raise InputError(f"{path}: the file is larger than 1 MiB.", "Check that it is a matrix file.")
    try:
        root = yaml.compose(raw, _Loader)  # PyYAML decodes the bytes: UTF-8, or as a byte order mark says
    except yaml.reader.ReaderError as error:
        raise _encoding_error(path, raw, error) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, error) from None
    except (RecursionError, OverflowError):
        raise InputError(f"{path}:1: {TOO_LARGE[0]}", TOO_LARGE[1]) from None
    except ValueError:
        raise InputError(f"{path}:1: an escape after a backslash names no character.", "Use single quotes.") from None
    if root is None:
        raise InputError(f"{path}:1: the file is empty.", "Start with a line such as `devices: [cpu, auto]`.")
    return Document(str(path), root)


def _place(name: object, mark: yaml.Mark | None) -> str:
    return f"{name}:{mark.line + 1 if mark else 1}"


def _encoding_error(path: Path, raw: bytes, error: yaml.reader.ReaderError) -> InputError:
    is_decoded = error.encoding == "unicode"  # then it holds a character that YAML forbids
    offset = max(raw.find(chr(error.character).encode()), 0) if is_decoded else error.position
    line = raw.count(b"\n", 0, offset) + 1
    if is_decoded:
        cause = f"{path}:{line}: there is a control character here."
        return InputError(cause, "Remove it, and save the file as plain UTF-8 text.")
    cause = f"{path}:{line}: this is not UTF-8 text; it may be Windows-1252 (ANSI)."
    return InputError(cause, "Save the file as UTF-8.")


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> InputError:
    """Name the usual slip behind a syntax error, since YAML often notices it only some lines later."""
    mark = error.problem_mark
    lines = (mark.buffer or "").split("\n") if mark else []
    place = _place(path, mark)
    context = error.context or ""
    for stray, name in (("\N{NO-BREAK SPACE}", "a no-break space"), ("```", "a Markdown fence")):
        for number, line in enumerate(lines, 1):
            if stray in line:
                return InputError(f"{path}:{number}: {name} was pasted in here.", "Type this line again, or remove it.")
    if "\\t" in (error.problem or ""):
        return InputError(f"{place}: YAML does not allow a tab here.", "Use spaces.")
    if "single document" in context:
        return InputError(f"{place}: a second document starts here.", "A matrix is one document: remove the `---`.")
    for number, line in enumerate(lines[: mark.line + 1] if mark else [], 1):
        if re.match(r"[\ufeff -]*\w+:(?!//)[^\s\0]", line):
            return InputError(f"{path}:{number}: the colon runs into its value.", "Put a space after it.")
    fix = "Check the indentation, and quote any value that holds `: `, `#` or a leading `*`."
    if error.context_mark and any(word in context for word in ("flow", "quoted", "simple key")):
        place = _place(path, error.context_mark)  # where the bracket, quote or key began
        fix = "Write `key: value`." if "simple key" in context else "Close the bracket or quote that opens here."
    return InputError(f"{place}: {error.problem}.", fix)


def _move_under_vary(document: Document, flags: Flags) -> None:
    """Let an entry name a varied package as it names any axis: {six: 1.16} becomes {vary: {six: 1.16}}."""

    def entries(key: str) -> Iterator[tuple[Location, dict[str, Any]]]:
        written = document.data.get(key) if isinstance(document.data, dict) else None
        places = {(key, at): one for at, one in enumerate(written)} if isinstance(written, list) else {(key,): written}
        return ((location, entry) for location, entry in places.items() if isinstance(entry, dict))

    def canonical(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name)

    includes = list(entries("include"))
    sections = [entry for _, entry in entries("vary")] + [entry.get("vary") for _, entry in includes]
    varied = {*flags.vary, *(canonical(name) for one in sections if isinstance(one, dict) for name in one)}
    matches = [((*at, "match"), one["match"]) for at, one in entries("overrides") if isinstance(one.get("match"), dict)]
    for model, found in ((Include, includes), (Match, [*entries("exclude"), *matches])):
        for location, entry in found:
            for key in [key for key in entry if canonical(key) in varied and key not in model.model_fields]:
                if isinstance(own := entry.setdefault("vary", {}), dict) and key not in own:
                    own[key] = entry.pop(key)
                    document.marks.setdefault((*location, "vary"), document.marks[*location, key])


# Checks across keys


def _check_modes(matrix: Matrix, document: Document) -> None:
    written = [location for location in document.marks if len(location) == 2 and location[0] == "modes"]
    if len(written) > len(matrix.modes):
        raise document.error(("modes",), "two modes would have the same name in an id.", "Rename one.")
    sections: dict[str, Sequence[Include | Match]] = {
        "include": matrix.include,
        "exclude": matrix.exclude,
        "overrides": [override.match for override in matrix.overrides],
    }
    for key, entries in sections.items():
        for index, entry in enumerate(entries):
            if unknown := [mode for mode in entry.mode if mode not in matrix.modes]:
                close = difflib.get_close_matches(unknown[0], matrix.modes, n=1)
                fix = f"Did you mean {close[0]}?" if close else "Add it under `modes`."
                raise document.error((key, index), f"there is no mode `{unknown[0]}`.", fix)


def _check_packages(matrix: Matrix, document: Document, folder: Path) -> None:
    """Refuse the bare name of a file or project beside the matrix: it would fetch a stranger's package of that name."""
    layers: dict[Location, AllSettings] = {(): matrix}
    layers |= {(key, at): one for key in ("include", "overrides") for at, one in enumerate(getattr(matrix, key))}
    layers |= {(*at, "workaround"): own for at, one in layers.items() if (own := getattr(one, "workaround", None))}
    for location, layer in layers.items():
        for index, text in enumerate(layer.packages):
            if re.search(r"[<>=;]", text):  # no path has a version
                continue
            name = text.partition("[")[0]
            at = document.as_written((*location, "packages", index))
            if "." in name and isfile(folder / name):  # noqa: PTH113
                raise document.error(at, f"`{name}` is a file, not a package.", LIST_PACKAGES_FIX)
            if any(isfile(folder / name / marker) for marker in ("pyproject.toml", "setup.py")):  # noqa: PTH113
                cause = f"`{name}` is a project's folder here, but `packages` would take that name from an index."
                fix = f"Give a version, as in `{name}==1.0` or `{name}>=1.0`. "
                fix += "If it is your own project, also put its wheel in a folder that PIP_FIND_LINKS names."
                raise document.error(at, cause, fix)


# Pydantic's errors in plain words


def _explain(details: ErrorDetails, model: type[BaseModel]) -> tuple[str, str]:
    """Return the cause and the fix of one validation error."""
    kind = details["type"]
    location = details["loc"]
    value = details["input"]
    key = next((step for step in reversed(location) if isinstance(step, str)), "the file")
    if kind == "extra_forbidden":
        return f"`{key}` is not a key here.", _unknown_key_fix(key, _keys_at(location[:-1], model))
    if kind == "missing":
        return f"`{key}` is missing.", f"Add `{key}: ...` to this entry."
    if value is None:
        return f"`{key}` has no value.", "Give it one, or remove it."
    if kind == "value_error":
        cause, fix = details["ctx"]["error"].args
        return cause, fix
    if kind in ("model_type", "dict_type"):
        subject = f"`{key}`" if location else key
        return f"{subject} must hold keys with values.", "Write them as `key: value`."
    if kind == "string_type":
        return f"`{key}` holds a list or a mapping where text belongs.", "Check the indentation; quote text with `: `."
    return f"`{value}` is not a valid {key}.", details["msg"].replace("Input", "It", 1).split(", unable")[0] + "."


def _unknown_key_fix(key: str, keys: list[str]) -> str:
    if key.isdigit():  # {price: 1,600} has the key 600
        return "A comma ends a value here. Write numbers like 12.8 or 1600, and a list in [brackets]."
    if close := difflib.get_close_matches(key, keys, n=1):
        return f"Did you mean `{close[0]}`?"
    package = " A package's versions go under `vary`." if "vary" in keys else ""
    return f"The keys here are: {', '.join(keys)}.{package} A matrix from a newer gpumatrix needs an upgrade."


def _keys_at(location: Location, model: type[BaseModel]) -> list[str]:
    for step in location:
        if step in model.model_fields:
            model = next(_models_in(model.model_fields[str(step)].annotation), model)
    return sorted(model.model_fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
