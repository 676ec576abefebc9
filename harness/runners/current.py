"""The `current` runner: this interpreter as it is."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import metadata, util
from pathlib import Path

from harness.builds.cache import digest
from harness.domain.cell import BUNDLED, FROM_BASE, NO_TORCH, Cell, Stack
from harness.domain.errors import HostError
from harness.domain.execution import Execution, Log
from harness.domain.versions import covers, line_of, parts
from harness.runners.local import execute_locally, refuse_settings
from harness.runners.runner import Environment, Launch

MODULES, MODEL_MODULES = ("pytest", "pytest_benchmark"), ("torch", "numpy", "tiktoken", "safetensors")


def installed_stack() -> Stack | None:
    """What this interpreter claims to have, read without importing torch. The run then checks the claim."""
    spec = util.find_spec("torch")
    if not spec or not spec.origin or not Path(spec.origin).with_name("version.py").is_file():
        return None
    source = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
    build = dict(re.findall(r"""(?m)^(\w+)[^=\n]*= *['"](.+)['"]""", source))
    python, torch = "{}.{}".format(*sys.version_info), ".".join(map(str, parts(build["__version__"])))
    if util.find_spec("torch_musa"):
        return Stack(python, torch, "musa", FROM_BASE)
    if "hip" in build:
        label = re.search(r"rocm(\d+\.\d+)", build["__version__"])
        return Stack(python, torch, "rocm", label[1] if label else line_of(build.get("rocm", build["hip"])))
    if "cuda" in build:
        pinned, present = _cudnn_wheel() or (BUNDLED, BUNDLED)
        return Stack(python, torch, "cuda", line_of(build["cuda"]), BUNDLED if present == pinned else present)
    return Stack(python, torch)


def _cudnn_wheel() -> tuple[str, str] | None:
    """The version that torch pins, and the one installed."""
    with suppress(metadata.PackageNotFoundError):
        for line in metadata.requires("torch") or []:
            if pin := re.match(r"(nvidia-cudnn-cu\d+)\s*\(?==\s*([\d.]+)", line):
                return pin[2], metadata.version(pin[1])
    return None


class CurrentRunner:
    name = "current"

    def accept(self, cell: Cell, log: Log) -> Cell:
        refuse_settings(self.name, cell, "base", "setup", "index", "packages")
        has_torch = cell.stack.torch != NO_TORCH
        installed = installed_stack() if has_torch else replace(cell.stack, python="{}.{}".format(*sys.version_info))
        missing = [name for name in (*(MODEL_MODULES if has_torch else ()), *MODULES) if not util.find_spec(name)]
        if missing or not installed:
            wanted = " ".join(missing or ["torch"]).replace("_", "-")
            raise HostError(f"This interpreter lacks {wanted}.", f"Run `pip install {wanted}`, or use --runner venv.")
        stack = cell.stack
        # MUSA, and a cuDNN that no wheel brought, are left to the run: only the loaded library can tell.
        versions = {name: stack.versions.get(name) for name in ("python", "torch", "cuda", "rocm")}
        differs = any(
            v and v != FROM_BASE and not covers(installed.versions.get(name, "?"), v) for name, v in versions.items()
        )
        if has_torch and stack.cudnn and (wheel := _cudnn_wheel()):
            differs |= not covers(wheel[0] if stack.cudnn == BUNDLED else stack.cudnn, wheel[1])
        if differs or stack.toolkit != installed.toolkit:
            raise HostError(
                f"The current runner cannot honour {stack.id}: this interpreter has {installed.id}.",
                "Use --runner docker or venv, or leave the versions out to test what is installed.",
            )
        return cell

    def prepare(self, cell: Cell, compiler: bool, log: Log) -> Environment:
        packages = sorted(f"{package.name} {package.version}" for package in metadata.distributions())
        return Environment(digest(sys.version, packages), sys.executable)

    def execute(self, environment: Environment, launch: Launch, log: Log) -> Execution:
        env = dict(os.environ)
        if env.get("PYTHONPATH"):  # the workload runs in another folder
            env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in env["PYTHONPATH"].split(os.pathsep))
        return execute_locally(environment.python, env, launch, log)
