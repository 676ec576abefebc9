"""The shared libraries that this process has really loaded."""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path


def mapped(pattern: str) -> list[Path]:
    """Loaded files whose names start with the regular expression."""
    return sorted(path for path in _all_files() if re.match(pattern, path.name))


def _all_files() -> set[Path]:
    if sys.platform == "win32":
        modules, size, name = (ctypes.c_void_p * 4096)(), ctypes.c_uint32(), ctypes.create_unicode_buffer(32768)
        kernel, this_process = ctypes.windll.kernel32, ctypes.c_void_p(-1)
        kernel.K32EnumProcessModules(this_process, modules, ctypes.sizeof(modules), ctypes.byref(size))
        found = set()
        for module in modules[: size.value // ctypes.sizeof(ctypes.c_void_p)]:
            kernel.GetModuleFileNameW(ctypes.c_void_p(module), name, len(name))
            found.add(Path(name.value))
        return found
    maps = Path("/proc/self/maps")
    lines = maps.read_text(errors="surrogateescape").splitlines() if maps.exists() else []
    return {Path(line[line.index("/") :]) for line in lines if "/" in line}


def ask(library: Path, function: str, *arguments: int) -> int | None:
    """Call `status function(arguments..., int *answer)` in a library that is already loaded."""
    answer = ctypes.c_int()
    call = getattr(ctypes.CDLL(str(library)), function, None)
    return answer.value if call is not None and call(*arguments, ctypes.byref(answer)) == 0 else None
