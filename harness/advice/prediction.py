"""What can be said of a cell before anything is downloaded."""

from dataclasses import dataclass

from harness.catalog.torch_builds import Release, release_of, releases
from harness.domain.cell import NO_TORCH, Cell, Stack
from harness.domain.result import Prediction
from harness.domain.versions import parts

LABELS = {"cuda": "CUDA", "rocm": "ROCm"}
SOURCE = "(PyTorch's release matrix and wheel lists)"


@dataclass(frozen=True)
class Forecast:
    prediction: Prediction
    reason: str
    fix: str = ""


def predict(cell: Cell) -> Forecast:
    stack = cell.stack
    if stack.toolkit == "musa" or stack.torch == NO_TORCH:
        return Forecast("unknown", "The base image brings the stack.")
    if cell.settings.index:
        return Forecast("unknown", "torch comes from the cell's own index.")
    release = release_of(stack.torch)
    if release is None:
        if parts(releases()[0].versions[0]) < parts(stack.torch) < parts(releases()[-1].versions[0]):
            return Forecast("incompatible", f"There is no torch {stack.torch} {SOURCE}.", "Name a released version.")
        return Forecast("unknown", f"torch {stack.torch} is not in the catalog.")
    missing = _missing_build(stack, release)
    if missing:
        # The newest releases may have gained builds since the catalog was written.
        return missing if release.complete else Forecast("unknown", "The catalog may not list this release's builds.")
    return Forecast("unknown", "This torch build exists for Linux; only a run can tell more.")


def _missing_build(stack: Stack, release: Release) -> Forecast | None:
    if stack.torch not in release.versions:
        return Forecast("incompatible", f"There is no torch {stack.torch} {SOURCE}.", f"Use {release.versions[-1]}.")
    builds = release.builds(stack.toolkit)
    if stack.toolkit_version not in builds:
        label = LABELS[stack.toolkit]
        others = [other.versions[-1] for other in releases() if stack.toolkit_version in other.builds(stack.toolkit)]
        fix = f"Use {label} {' or '.join(builds)}" + (f", or torch {others[-1]}." if others else ".")
        reason = f"torch {stack.torch} has no build for {label} {stack.toolkit_version} {SOURCE}."
        return Forecast("incompatible", reason, fix)
    if stack.python not in release.python:
        reason = f"torch {stack.torch} has no build for Python {stack.python} {SOURCE}."
        return Forecast("incompatible", reason, f"Use Python {release.python[0]} to {release.python[-1]}.")
    return None
