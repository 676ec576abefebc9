"""Axes to stacks, with what was left out filled in."""

from collections.abc import Iterator
from itertools import product

from harness.catalog.torch_builds import newest_torch, resolve_toolkit, resolve_torch
from harness.domain.cell import BUNDLED, FROM_BASE, NO_TORCH, Stack, Toolkit
from harness.domain.versions import covers, line_of
from harness.matrix.schema import Axes

DEFAULT_PYTHON = "3.11"  # the one version that every supported torch has wheels for


def stacks_for(toolkit: Toolkit, axes: Axes, installed: Stack | None) -> Iterator[tuple[str, Stack]]:
    """Each as it was asked for, and filled in. `installed` is the `current` runner's, and supplies what is left out."""
    versions: list[str] = getattr(axes, toolkit, [])
    cudnns = axes.cudnn if toolkit == "cuda" else []
    if installed and not versions and not cudnns:
        toolkit = installed.toolkit
    inherited = installed if installed and installed.toolkit == toolkit else None
    default_python = installed.python if installed else FROM_BASE if toolkit == "musa" else DEFAULT_PYTHON
    default_cudnn = inherited.cudnn if inherited else BUNDLED

    for python, torch, version, cudnn in product(
        axes.python or [default_python],
        _or_unnamed(axes.torch),
        _or_unnamed(versions),
        _or_unnamed(cudnns),
    ):
        written = {"python": axes.python and python, "torch": torch, toolkit: version, "cudnn": cudnn}
        asked = ", ".join(f"{name} {value or 'any'}" for name, value in written.items() if value or name == toolkit)
        if version and toolkit == "cuda" and torch != NO_TORCH:
            version = line_of(version)  # torch's builds differ by major and minor only
        if installed and (torch is None or covers(torch, installed.torch)):
            torch = installed.torch
        if inherited and version is None:
            version = inherited.toolkit_version
        if toolkit == "musa":  # only Moore Threads' own build will do, so the base brings it
            yield asked, Stack(python, torch or FROM_BASE, toolkit, version or FROM_BASE)
            continue
        torch = resolve_torch(torch) if torch else newest_torch(toolkit, version, python)
        if toolkit == "cpu":
            yield asked, Stack(python, torch)
            continue
        version = version or FROM_BASE if torch == NO_TORCH else resolve_toolkit(toolkit, version, torch)
        yield asked, Stack(python, torch, toolkit, version, (cudnn or default_cudnn) if toolkit == "cuda" else None)


def _or_unnamed(values: list[str]) -> list[str | None]:
    return [*values] or [None]
