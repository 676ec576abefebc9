"""gpumatrix: does this GPU, driver and software stack train and generate correctly, and how fast?

The names below are the whole public API. They load on first use, which keeps `gpumatrix --help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.domain.errors import GpumatrixError as GpumatrixError
    from harness.domain.options import Options as Options
    from harness.domain.result import Result as Result
    from harness.jobs.bisect import bisect as bisect
    from harness.jobs.clean import clean as clean
    from harness.jobs.compare import compare as compare
    from harness.jobs.dockerfile import export_dockerfiles as export_dockerfiles
    from harness.jobs.doctor import doctor as doctor
    from harness.jobs.execute import execute as execute
    from harness.jobs.explain import explain as explain
    from harness.jobs.generate import generate as generate
    from harness.jobs.init import init as init
    from harness.jobs.lock import lock as lock
    from harness.jobs.plan import plan as plan
    from harness.jobs.push import push as push
    from harness.jobs.report import render_report as render_report
    from harness.jobs.run import build as build
    from harness.jobs.run import run as run
    from harness.jobs.train import train as train

_HOMES = {
    "GpumatrixError": "domain.errors",
    "Options": "domain.options",
    "Result": "domain.result",
    "bisect": "jobs.bisect",
    "build": "jobs.run",
    "clean": "jobs.clean",
    "compare": "jobs.compare",
    "doctor": "jobs.doctor",
    "execute": "jobs.execute",
    "explain": "jobs.explain",
    "export_dockerfiles": "jobs.dockerfile",
    "generate": "jobs.generate",
    "init": "jobs.init",
    "lock": "jobs.lock",
    "plan": "jobs.plan",
    "push": "jobs.push",
    "render_report": "jobs.report",
    "run": "jobs.run",
    "train": "jobs.train",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'harness' has no attribute {name!r}")
        return getattr(import_module(f"harness.{_HOMES[name]}"), name)
