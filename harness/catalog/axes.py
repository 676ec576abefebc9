"""The known versions along an axis, for `bisect`."""

from harness.catalog import cudnn
from harness.catalog.torch_builds import releases
from harness.domain.cell import Stack, Toolkit
from harness.domain.versions import covers, line_of, parts


def _known(axis: str, one: Stack, other: Stack) -> set[str]:
    if axis == "torch":
        return {version for release in releases() for version in release.versions}
    if axis == "cudnn":
        ends = [one.cudnn or "", other.cudnn or ""]
        length = max(2, *(len(parts(end)) for end in ends), 3 * (line_of(ends[0]) == line_of(ends[1])))
        return {".".join(version.split(".")[:length]) for version in cudnn.wheels(one.toolkit_version)}
    toolkit: Toolkit = "cuda" if axis == "cuda" else "rocm"
    return {build for release in releases() for build in release.builds(toolkit)}  # of any torch: a try will tell


def versions_from(axis: str, first: Stack, last: Stack) -> list[str]:
    """With both ends, in that order. cuDNN's are as exact as the more exact end."""
    ends = [stack.versions[axis] for stack in (first, last)]
    known = _known(axis, first, last)

    def place(version: str) -> tuple[int, ...]:
        """A short version means its newest release."""
        return max((parts(one) for one in known if covers(version, one)), default=parts(version))

    low, high = sorted(map(place, ends))
    between = sorted((one for one in known if low < parts(one) < high), key=parts, reverse=place(ends[0]) == high)
    return [ends[0], *between, ends[1]]
