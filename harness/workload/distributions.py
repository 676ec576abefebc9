"""What installed distributions say of themselves: their files, their modules and what they require."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

# Shipped by mistake, or not meant to be imported.
STRAY = re.compile(
    r"(?i)_.*|.*__mypyc|tests?_.*|.*_tests?|tests?|testing|conftest|setup|docs?|examples?|samples?|demos?|tutorials?"
    r"|bench(es|marks?)?|scripts?|tools?|bin|build|ci|dev|third_?party"
)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _module_of(file: str) -> str | None:
    """Most files that end in a bare .so are libraries, which Python cannot import."""
    *folders, name = file.split("/")
    stem, dot, ending = name.partition(".")
    is_library = ending == "so" and (bool(folders) or stem.startswith("lib"))
    words = folders if stem == "__init__" else [*folders, stem]
    is_code = dot + ending in (".py", ".pyc", *EXTENSION_SUFFIXES) and not is_library
    return ".".join(words) if is_code and all(word.isidentifier() for word in words) else None


def _parents(module: str) -> list[str]:
    words = module.split(".")
    return [".".join(words[:count]) for count in range(1, len(words))]


def importable(distribution: str, files: Iterable[str]) -> list[str]:
    """The modules that stand for it: those that bear its name, else its outermost ones that are not stray."""
    modules, name = {module for module in map(_module_of, files) if module}, _letters(distribution)

    def is_stray(module: str) -> bool:
        return any(STRAY.fullmatch(word) for word in module.split("."))

    outermost = [module for module in modules if modules.isdisjoint(_parents(module))]  # a namespace is not among them
    proper = [module for module in outermost if not is_stray(module)]
    choices = (
        [module for module in modules if _letters(module) == name],
        [module for module in proper if _letters(module.partition(".")[0]) in name],
        proper,
    )
    return sorted(next(filter(None, choices), []))


@dataclass(frozen=True)
class Distribution:
    name: str
    found: metadata.Distribution

    @property
    def root(self) -> Path:
        return Path(str(self.found.locate_file(""))).absolute()

    @cached_property
    def files(self) -> list[str]:
        """importlib's own list takes seconds for torch."""
        return [row[0] for row in csv.reader((self.found.read_text("RECORD") or "").splitlines()) if row]

    @cached_property
    def modules(self) -> list[str]:
        files = self.files
        if not files or any(file.startswith("__editable__") for file in files):  # its code is listed nowhere
            files = [f"{name}.py" for name in (self.found.read_text("top_level.txt") or "").split()]
        return importable(self.name, files)

    def holds(self, module: str) -> bool:
        """Also if only a package around it is its own."""
        return not {*self.modules, *map(_module_of, self.files)}.isdisjoint([module, *_parents(module)])

    @cached_property
    def libraries(self) -> dict[str, Path]:
        return {name: self.root / name for name in self.files if re.search(r"\.so(\.[^/]*)?$", name)}

    def requires(self, extras: Iterable[str] = ()) -> list[Requirement]:
        found = []
        for line in self.found.requires or []:
            try:
                found.append(Requirement(line))
            except InvalidRequirement:  # old wheels have such lines, which installers mend
                continue
        return [one for one in found if applies(one, extras)]


@lru_cache(None)
def installed() -> dict[str, Distribution]:
    """Of two with one name, the first on the path. importlib would parse each README to give the name."""
    found: dict[str, Distribution] = {}
    for one in metadata.distributions():
        if named := re.search(r"(?m)^Name: *(\S+)", one.read_text("METADATA") or one.read_text("PKG-INFO") or ""):
            name = canonicalize_name(named[1])
            found.setdefault(name, Distribution(name, one))
    return found


def applies(requirement: Requirement, extras: Iterable[str] = ()) -> bool:
    return not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras))


def named(packages: Iterable[str]) -> dict[str, list[Requirement]]:
    """Each name in `packages`, with those of its lines whose markers hold here."""
    found: dict[str, list[Requirement]] = {}
    for one in map(Requirement, packages):
        found.setdefault(canonicalize_name(one.name), []).extend([one] if applies(one) else [])
    return found


def with_dependencies(requirements: Iterable[Requirement]) -> list[str]:
    """The names of those that are installed."""
    waiting, seen = list(requirements), {}
    for one in waiting:  # it grows meanwhile
        name, extras = canonicalize_name(one.name), frozenset(one.extras)
        if name in installed() and (name, extras) not in seen:
            seen[name, extras] = name
            waiting += installed()[name].requires(extras)
    return list(dict.fromkeys(seen.values()))
