"""What one run of the workload leaves behind."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from harness.domain.progress import Progress

KEPT_CHARACTERS = 500_000  # from each end of a log
EVENTS_LIMIT_BYTES = 16 << 20
CONTROL = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Execution:
    exit_code: int  # 128 + N after signal N
    timed_out: bool
    events: str  # JSON lines, as the workload wrote them


def plain(text: str) -> str:
    """Without colour codes or anything else that a terminal would obey."""
    return CONTROL.sub("", text)


def printable(text: str) -> str:
    """Plain, and without what GitHub Actions would take for a command."""
    return re.sub(r"(?m)^([^\S\n]*:)(?=:)|(#)(?=#\[)", r"\1\2 ", plain(text))


class Log:
    """A cell's output. A flood loses its middle, so memory stays bounded."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._head, self._tail, self._dropped = "", "", 0
        self._remarks: set[str] = set()
        self.check: str | None = None  # the one under way
        self.hide: Callable[[str], str] = str  # for the lines that are shown at once, perhaps in a CI system's log
        self.on_failure: Callable[[str], None] = lambda _: None  # told once, of the first check that fails
        self._line = ""  # until it is whole, a secret in it cannot be known

    def write(self, text: str) -> None:
        room = KEPT_CHARACTERS - len(self._head)
        self._head += text[:room]
        self._tail += text[room:]
        if len(self._tail) > 2 * KEPT_CHARACTERS:
            self._dropped += len(self._tail) - KEPT_CHARACTERS
            self._tail = self._tail[-KEPT_CHARACTERS:]
        lines, _, rest = (self._line + text).rpartition("\n")
        self._line = rest[:300]
        for kind, words in re.findall(r"^\[(check|detail|failing)\] ([^\r\n]{1,200})\r?$", lines, re.MULTILINE):
            if kind == "check":
                self.check = words
                self.progress.doing(f"check {self.hide(words)}")
            elif kind == "failing":
                tell, self.on_failure = self.on_failure, lambda _: None
                tell(words)
            else:
                self.progress.detail(self.hide(words))

    def step(self, text: str) -> None:
        self.progress.doing(text)
        self.write(f"==> {text}\n")

    def remark(self, text: str) -> None:
        """Said to the user too, once."""
        if text not in self._remarks:
            self._remarks.add(text)
            self.write(f"{text}\n")
            self.progress.say(text)

    def text(self) -> str:
        gap = f"\n[{self._dropped} characters left out]\n" if self._dropped else ""
        return plain(self._head + gap + self._tail)
