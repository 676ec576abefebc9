"""How jobs tell a person what is happening."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.domain.result import Result


class Progress:
    """Silent by default; the command line draws it."""

    def say(self, text: str) -> None:
        """A line that stays."""

    def starting(self, title: str) -> None:
        """A new piece of work, such as a cell."""

    def doing(self, text: str) -> None:
        """Its step under way."""

    def detail(self, text: str) -> None:
        """A fast-changing remark on that step, such as bytes received."""

    def step(self, text: str, is_milestone: bool) -> None:
        """How far training has come."""

    def text(self, sample: int, piece: str, is_over: bool) -> None:
        """More of a generated sample."""

    def finished(self, result: "Result") -> None:
        """A cell's result, already stored."""


class Aside(Progress):
    """For work beside that which is being shown: only the lines that stay get through."""

    def __init__(self, shown: Progress) -> None:
        self.shown = shown

    def say(self, text: str) -> None:
        self.shown.say(text)
