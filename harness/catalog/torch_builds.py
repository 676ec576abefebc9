"""Which torch builds exist."""

from dataclasses import dataclass
from functools import cache

from harness.catalog.files import read_data
from harness.domain.cell import Stack, Toolkit
from harness.domain.versions import covers, line_of, parts


@dataclass(frozen=True)
class Release:
    versions: list[str]
    python: list[str]
    cuda: list[str]
    rocm: list[str]
    default: str
    complete: bool = True

    def builds(self, toolkit: Toolkit) -> list[str]:
        return {"cpu": [""], "cuda": self.cuda, "rocm": self.rocm, "musa": []}[toolkit]

    def build_for(self, toolkit: Toolkit, written: str) -> str | None:
        """The build that a version means: 12 the newest 12.x, and ROCm 7.2.1 the build for 7.2."""
        builds = self.builds(toolkit)
        return next((build for build in reversed(builds) if covers(written, build) or covers(build, written)), None)


@cache
def releases() -> list[Release]:
    """Oldest first."""
    return [Release(**row) for row in read_data("torch.yaml")["releases"]]


@cache
def release_of(version: str) -> Release | None:
    return next((release for release in releases() if line_of(release.versions[0]) == line_of(version)), None)


def resolve_torch(written: str) -> str:
    """A short version means its newest release."""
    known = [version for release in releases() for version in release.versions if covers(written, version)]
    return known[-1] if known else written


def newest_torch(toolkit: Toolkit, written: str | None, python: str) -> str:
    """The newest release that has a build for the toolkit, and for this Python if one has."""
    having = [r for r in releases() if (r.builds(toolkit) if written is None else r.build_for(toolkit, written))]
    if not having and written:
        # Older than builds that we know, it never existed; newer, it may have come since.
        passed_over = any(parts(build) > parts(written) for release in releases() for build in release.builds(toolkit))
        having = [release for release in releases() if release.complete or not passed_over]
    return ([release for release in having if python in release.python] or having or releases())[-1].versions[-1]


def resolve_toolkit(toolkit: Toolkit, written: str | None, torch: str) -> str:
    release = release_of(torch) or releases()[-1]
    if written is not None:
        return release.build_for(toolkit, written) or written
    if toolkit == "cuda":
        return release.default
    return (release.builds(toolkit) or [build for known in releases() for build in known.builds(toolkit)])[-1]


def variant(stack: Stack) -> str:
    """PyTorch's name for the build: cpu, cu128, rocm7.2."""
    if stack.toolkit == "cuda":
        return "cu" + stack.toolkit_version.replace(".", "")
    return stack.toolkit + stack.toolkit_version


def is_pypi_default(stack: Stack, system: str, machine: str) -> bool:
    if system != "linux" or (machine != "x86_64" and parts(stack.torch) < (2, 11)):
        return stack.toolkit == "cpu"
    return stack.toolkit == "cuda" and stack.toolkit_version == (release_of(stack.torch) or releases()[-1]).default


def pytorch_index(stack: Stack) -> str:
    return str(read_data("torch.yaml")["index"]).format(variant=variant(stack))
