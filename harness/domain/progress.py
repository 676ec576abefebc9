"""How jobs tell a person what is happening."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.domain.result import Result

ON_HOST = " on "  # in a title, before the host that has the work


class Progress:
    """Silent by default; the command line draws it."""

    def say(self, text: str) -> None:
        """A line that stays."""

    def expecting(self, titles: Sequence[str]) -> None:
        """The cells that will be worked on, each of which ends in `finished`."""

    def starting(self, title: str) -> None:
        """A new piece of work, such as a cell."""

    def doing(self, text: str) -> None:
        """Its step under way."""

    def detail(self, text: str) -> None:
        """A fast-changing remark on that step, such as bytes received."""

    def beside(self, title: str, text: str) -> None:
        """The step under way in work on another thread. Empty: that work waits."""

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

    def _placed(self, title: str) -> str:
        return ON_HOST.join(part for part in (title, self.place) if part)

    def say(self, text: str) -> None:
        self.shown.say(f"{self.place}: {text}" if self.place else text)

    def starting(self, title: str) -> None:
        self.doing("")
        self.title = title

    def doing(self, text: str) -> None:
        self.beside(self.title, text)

    def beside(self, title: str, text: str) -> None:
        self.shown.beside(self._placed(title), text)

    def finished(self, result: "Result") -> None:
        with self.mutex:
            self.shown.starting(self._placed(self.title))
            self.shown.finished(result)
