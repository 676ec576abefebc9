"""How jobs tell a person what is happening."""

import threading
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


class OneOfMany(Progress):
    """For work on several threads, which share one display: each step is shown under its own title."""

    mutex = threading.RLock()

    def __init__(self, shown: Progress, place: str = "") -> None:
        self.shown, self.place, self.title = shown, place, ""

    def say(self, text: str) -> None:
        self.shown.say(f"{self.place}: {text}" if self.place else text)

    def starting(self, title: str) -> None:
        self.title = f"{title} on {self.place}" if self.place else title

    def doing(self, text: str) -> None:
        with self.mutex:
            self.shown.starting(self.title or self.place)
            self.shown.doing(text)

    def finished(self, result: "Result") -> None:
        with self.mutex:
            self.shown.starting(self.title)
            self.shown.finished(result)
