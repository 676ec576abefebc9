"""Import a package in a process of its own, where no other package can help or harm it."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .endings import describe_exit

# It has none of our modules, whose names the package may share. It leaves at once: only the import is in question.
PROGRAM = """
import importlib, json, os, sys, traceback
answer, proof, *modules = sys.argv[1:]
del sys.argv[1:]
errors = []
try:
    for module in modules:
        importlib.import_module(module)
    exec(proof)
except BaseException as error:
    traceback.print_exc()
    while error is not None and len(errors) < 4:
        errors.append(f"{type(error).__name__}: {error}"[:600])
        error = error.__cause__ or error.__context__
maps = open("/proc/self/maps", errors="surrogateescape").readlines() if os.path.exists("/proc/self/maps") else []
files = sorted({line[line.index("/"):-1] for line in maps if "/" in line})
with open(answer, "w") as file:
    json.dump([module, errors, files, "torch" in sys.modules], file)
sys.stdout.flush()
os._exit(0)
"""
NOT_LINKED = re.compile(r"cannot open shared object|undefined symbol|DLL load failed")
# These pick a native library's name as they run, and go on without the card if it does not load.
ON_A_CARD = {
    "tensorflow": "assert sys.modules['tensorflow'].config.list_physical_devices('GPU'), 'it finds no GPU'",
    "bitsandbytes": "from bitsandbytes.cextension import lib\n"
    "assert lib is not None and getattr(lib, 'compiled_with_cuda', True), 'it has no library for this GPU'",
}


@dataclass(frozen=True)
class Imported:
    error: str | None
    output: str
    mapped: frozenset[Path] = frozenset()
    took_torch: bool = False


def _attempt(modules: list[str], scratch: Path, proof: str) -> Imported:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        answer, log = Path(folder, "answer.json"), Path(folder, "log.txt")
        with log.open("wb") as file:  # a pipe would stay open for as long as any process that the import starts
            command = [sys.executable, "-X", "faulthandler", "-c", PROGRAM, str(answer), proof, *modules]
            code = subprocess.call(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        output = log.read_text(encoding="utf-8", errors="replace")
        if not answer.exists():
            return Imported(f"`import {', '.join(modules)}` failed: {describe_exit(code)}", output)
        module, errors, files, took_torch = json.loads(answer.read_text())
    error = f"`import {module}` failed: {'; after '.join(errors)}" if errors else None
    return Imported(error, output, frozenset(map(Path, files)), took_torch)


def import_alone(modules: list[str], has_torch: bool, scratch: Path, proof: str = "") -> Imported:
    """Extensions of torch, and others that live on its CUDA wheels, are made to be imported after it."""
    alone = _attempt(modules, scratch, proof) if modules else Imported(None, "")
    if has_torch and not alone.took_torch and NOT_LINKED.search(alone.error or ""):
        return _attempt(["torch", *modules], scratch, proof)
    return alone
