"""The user's own modules, which their checks import from the cell's PYTHONPATH."""

import ast
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def _imported(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # the cell will say what is wrong with it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (one.name.partition(".")[0] for one in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def own_modules(checks: Iterable[bytes], python_path: str) -> dict[str, bytes]:
    """Each one's files, by their paths from its folder. Others there, such as a training script, may change freely."""
    folders = [Path(one) for one in python_path.split(os.pathsep) if Path(one).is_absolute()]
    found, seen, sources = dict[str, bytes](), set[str](), list(checks) if folders else []
    for source in sources:  # it grows meanwhile
        names = set(_imported(source)) - seen
        seen |= names
        for folder, name in ((folder, name) for name in sorted(names) for folder in folders):
            for file in (*folder.glob(f"{name}.*"), *(folder / name).rglob("*.*")):
                if file.suffix in (".py", ".so", ".pyd") and file.is_file():
                    content = found.setdefault(file.relative_to(folder).as_posix(), file.read_bytes())
                    sources += [content] * (file.suffix == ".py")
    return found
