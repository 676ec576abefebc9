"""What a CI system reads of a `build`, a `run` or a `compare`."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.domain.comparison import Outcome
from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.report.junit import junit_xml
from harness.report.summary import markdown
from harness.results.store import write_atomically


@dataclass
class Outlets:
    junit: Path | None
    summary: Path | None
    strict: bool
    so_far: Callable[[], Outcome] | None = None
    mutex: threading.Lock = field(default_factory=threading.Lock)

    def check(self) -> None:
        """Before the work, not after it."""
        for path in filter(None, (self.junit, self.summary)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot make {path.parent}: {error.strerror}.", "Choose another path.") from error
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                raise InputError(f"Cannot write a file at {path}.", "Choose another path.")

    def follow(self, so_far: Callable[[], Outcome]) -> None:
        """Keeps the files true while a run goes on, since a time limit may end it without warning."""
        self.so_far = so_far
        if files := {path: render for path, render in self._files.items() if not _is_stream(path)}:
            with self.mutex:
                outcome = so_far()
                for path, render in files.items():
                    write_atomically(path, render(outcome))

    @property
    def _files(self) -> dict[Path, Callable[[Outcome], str]]:
        files: dict[Path | None, Callable[[Outcome], str]] = {self.junit: self._junit, self.summary: _summary}
        return {path: render for path, render in files.items() if path and path != _step_summary()}

    def _junit(self, outcome: Outcome) -> str:
        return junit_xml(outcome.results, outcome.gate, self.strict, outcome.is_shard, outcome.unmet)

    def write(self, outcome: Outcome, progress: Progress) -> None:
        for path, render in self._files.items():
            if _is_stream(path):
                path.write_text(render(outcome), encoding="utf-8", errors="replace")
            else:
                write_atomically(path, render(outcome))
        if step_summary := _step_summary():
            try:
                with step_summary.open("a", encoding="utf-8", errors="replace") as file:
                    file.write(f"\n{_summary(outcome)}\n")
            except OSError as error:  # nobody asked for it, so it must not change the exit code
                progress.say(f"Could not add to GitHub's step summary: {error.strerror}.")


def _summary(outcome: Outcome) -> str:
    return markdown(outcome.results, outcome.gate, outcome.unmet)


def _step_summary() -> Path | None:
    return Path(name) if (name := os.environ.get("GITHUB_STEP_SUMMARY")) else None


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must not be replaced, nor written twice."""
    return path.is_symlink() or (path.exists() and not path.is_file())
