"""Whether the libraries that a package loads after its import would load. The loader is asked, and runs none of them.

Wheels are full of optional plug-ins, for TensorRT, MPI, FFmpeg or another vendor's cards. So a file is at fault only if
all that it lacks is part of this cell's stack, or if its name says that it is the one for this cell's device.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from .distributions import Distribution, installed
from .mapped import mapped

NOTHING = r"(?!)"
TOOLKITS = {
    "cuda": r"lib(cu(dart|dnn|blas|fft|file|pti|rand|solver|sparse)|nccl|npp|nv(rtc|JitLink|jpeg|ToolsExt))",
    "rocm": r"lib(amd(hip|_comgr)|hip|hsa-runtime|roc|rccl|MIOpen)",
    "musa": r"lib(mu(sart|dnn|blas|rand|fft|sparse)|mccl)",
}
# These come with the card, so a build has none.
DRIVERS = {"cuda": r"lib(cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix|dxcore)\.so", "musa": r"libmusa\.so"}
WORDS = {"cuda": "cuda", "rocm": "rocm|hip|migraphx", "musa": "musa"}  # in a file's name
TORCH = r"lib(c10|torch)(_cpu|_python|_({}))?\.so"
TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(2at|3c10|5torch|6caffe2)|(aoti_)?torch_")
TENSORRT = re.compile(r"libnv(infer|onnxparser)")
BINDING = re.compile(r"(cudnn|nccl|rccl|cusparselt)\.")  # a module that only offers that add-on, as CuPy has them
# What CTranslate2 and its like open by name, on first use.
OPENED_BY_NAME = re.compile(rb"libcu(?:blas|dnn_ops(?:_infer)?)\.so\.\d+(?=\0)")
RUNTIME = re.compile(r"lib(cudart|amdhip64|musart)\.so")
CUDA_RUNTIME = re.compile(r"lib(cudart|c10_cuda)\.so")
MOST_SYMBOLS = 2  # in a message
NO_ENTRY = re.compile(r"/(tests?|stubs)/")


@dataclass
class Trace:
    """What the loader says of a file and of all that it links."""

    missing: list[str]
    found: list[str]
    unmet: list[str] = field(default_factory=list)  # symbols, and versions of them


def trace(file: Path, preloaded: Iterable[Path] = (), binds: bool = False) -> Trace:
    """As ldd asks it. Paths are relative, since a space would cut LD_PRELOAD."""
    preload = " ".join([os.environ.get("LD_PRELOAD", ""), *(f"./{os.path.relpath(p, file.parent)}" for p in preloaded)])
    env = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preload}
    env.update({"LD_WARN": "1", "LD_BIND_NOW": "1"} if binds else {})
    command = [str(mapped(r"ld(-linux|-2|64\.so)")[0]), f"./{file.name}"]
    done = subprocess.run(command, cwd=file.parent, env=env, capture_output=True, check=False)
    said, own = os.fsdecode(done.stdout + done.stderr), re.escape(command[1])
    links = dict(re.findall(r"(?m)^\t(\S+) => (not found|.)", said))
    symbols = re.findall(rf"undefined symbol: ([^\s,]+)(, version \S+)?\t\({own}\)", said)
    versions = re.findall(rf"([^\s/]+): version `(\S+)' not found \(required by {own}\)", said)
    return Trace(
        [name for name, place in links.items() if place == "not found"],
        [name for name, place in links.items() if place != "not found"],
        # Any other symbol may come from Python, or from a library that the package loads first.
        [f"version {version} of {library}" for library, version in versions]
        + [f"the symbol {name}" for name, version in symbols if version or TORCH_SYMBOL.match(name)],
    )


def opened_by_name(file: Path) -> list[list[str]]:
    """For each library, the versions that will do."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = sorted({name.decode() for name in OPENED_BY_NAME.findall(content)})
    return [found for stem in ("libcublas", "libcudnn") if (found := [n for n in names if n.startswith(stem)])]


def _system_has(name: str) -> bool:
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True


def _is_for_this_python(file: Path) -> bool:
    return ".cpython-" not in file.name or file.name.endswith(EXTENSION_SUFFIXES[0])


def _entries(package: Distribution) -> dict[str, Path]:
    """The native files that it might load here."""
    files = package.libraries.items() if platform.libc_ver()[0] == "glibc" else ()
    fitting = ((name, file) for name, file in files if not NO_ENTRY.search(f"/{name}") and _is_for_this_python(file))
    return {name: file for name, file in fitting if file.is_file() and file.stat().st_size}


class Linker:
    """For one device, after one package's import."""

    def __init__(
        self, toolkit: str, uses_torch: bool, loaded: frozenset[Path], within: list[str] | None = None
    ) -> None:
        """`within`: the only wheels whose libraries it may open by name, where no torch loads the others'."""
        self.toolkit, self.loaded = toolkit, loaded
        self.near = (
            None if within is None else {*loaded, *(f for one in within for f in installed()[one].libraries.values())}
        )
        torch = TORCH.format(WORDS.get(toolkit, NOTHING)) if uses_torch else NOTHING
        self.of_the_stack = re.compile(f"{TOOLKITS.get(toolkit, NOTHING)}|{torch}")
        self.of_the_driver = re.compile(DRIVERS.get(toolkit, NOTHING))
        self.provider = re.compile(rf"[_-]({WORDS.get(toolkit, NOTHING)})\d*\.")
        # Any wheel's copy will do, as in builds/linking.py: packages load one another's before they need them.
        holders = sorted(installed().values(), key=lambda one: one.name == "torch")
        files = [*(file for one in holders for file in one.libraries.values()), *loaded]
        self.held = {file.name: file for file in files if file.parent.name != "stubs"}

    def _copy_of(self, name: str) -> Path | None:
        """A file may be named with more or less of its version. The loader goes by what is written in it."""
        alike = (file for own, file in self.held.items() if own.startswith(f"{name}.") or name.startswith(f"{own}."))
        return self.held.get(name) or next(alike, None)

    def _trace(self, file: Path, binds: bool) -> Trace:
        preloaded: dict[str, Path] = {}
        while True:
            found = trace(file, preloaded.values())
            more = {name: copy for name in found.missing if name not in preloaded and (copy := self._copy_of(name))}
            if not more:
                break
            preloaded.update(more)
        missing = [name for name in found.missing if name not in self.held and not self.of_the_driver.match(name)]
        linked = [*found.found, *preloaded]
        if binds and not missing and any(map(self.of_the_stack.match, linked)):
            return Trace([], linked, trace(file, preloaded.values(), binds).unmet)
        return Trace(missing, linked)

    def _absent_by_name(self, file: Path) -> list[str]:
        is_nvidias = re.match(TOOLKITS["cuda"] + r"\w*[.-]", file.name)  # they try many versions of one another
        wanted = opened_by_name(file) if self.toolkit == "cuda" and not is_nvidias else []
        return [names[-1] for names in wanted if not any(map(self._opens, names))]

    def _opens(self, name: str) -> bool:
        copy = self._copy_of(name)
        return bool(copy and (self.near is None or copy in self.near)) or _system_has(name)

    def built_for_nvidia(self, package: Distribution) -> list[str]:
        """On another vendor's card, PyPI's default wheel imports, and leaves its CUDA code unused."""
        if self.toolkit in ("cpu", "cuda"):
            return []
        links = {name: trace(file) for name, file in _entries(package).items()}
        names = {name: [*found.missing, *found.found] for name, found in links.items()}
        own = re.compile(f"{TOOLKITS[self.toolkit]}|libc10_({WORDS[self.toolkit]})")
        if any(own.match(library) for libraries in names.values() for library in libraries):
            return []
        needs = [(name, one) for name, libraries in names.items() for one in libraries if CUDA_RUNTIME.match(one)]
        return [f"{name} needs {one}, so it is built for NVIDIA's cards and not this one" for name, one in needs[:1]]

    def fault_of(self, file: Path, binds: bool) -> str | None:
        """Empty if it has none, and None for an optional plug-in."""
        found = Trace([], []) if file.resolve() in self.loaded else self._trace(file, binds)
        foreign = [name for name in found.missing if not self.of_the_stack.match(name)]
        is_provider = binds and self.provider.search(file.name) and not any(map(TENSORRT.match, foreign))
        if BINDING.match(file.name) or (foreign and not is_provider):
            return None
        lacked = dict.fromkeys([*found.missing, *self._absent_by_name(file), *found.unmet[:MOST_SYMBOLS]])
        runtime = next(filter(RUNTIME.match, [*found.missing, *found.found]), None)  # a host may have that one alone
        built_for = f" (built for {runtime})" if runtime in found.found else ""
        return f"{built_for} needs {', '.join(lacked)}, which this stack lacks" if lacked else ""

    def faults(self, package: Distribution, binds: bool) -> list[str]:
        """Each file that could not load, with what it lacks. `binds`: its symbols count too."""
        variants: dict[str, list[str]] = {}
        for name, file in _entries(package).items():
            if (fault := self.fault_of(file, binds)) is not None:
                # Of the builds for several versions of CUDA or torch, the package picks one.
                variants.setdefault(re.sub(r"\d+", "", name), []).append(fault and name + fault)
        return [faults[-1] for faults in variants.values() if all(faults)]
