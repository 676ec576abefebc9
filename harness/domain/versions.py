"""Versions are text. These compare them part by part, so that 9.1 is never 9.10."""

import re


def parts(version: str) -> tuple[int, ...]:
    """The leading numbers: 3.3.5-server gives (3, 3, 5), and a word gives ()."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def covers(short: str, full: str) -> bool:
    """Whether `full` is `short` or one of its releases."""
    wanted = parts(short)
    return short == full or (bool(wanted) and parts(full)[: len(wanted)] == wanted)


def line_of(version: str) -> str:
    """2.8.0 gives 2.8."""
    return ".".join(version.split(".")[:2])
