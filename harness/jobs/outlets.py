"""What a CI system reads of a `build`, a `run` or a `compare`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.domain.comparison import Gate
from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.domain.result import Result
from harness.report.junit import junit_xml
from harness.report.summary import markdown
from harness.results.store import write_atomically


@dataclass(frozen=True)
class Outlets:
    junit: Path | None
    summary: Path | None

    def check(self) -> None:
        """Before the work, not after it."""
        for path in filter(None, (self.junit, self.summary)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot make {path.parent}: {error.strerror}.", "Choose another path.") from error
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                raise InputError(f"Cannot write a file at {path}.", "Choose another path.")

    def write(
        self, results: Sequence[Result], gate: Gate | None, strict: bool, progress: Progress, is_shard: bool = False
    ) -> None:
        if self.junit:
            _put(self.junit, junit_xml(results, gate, strict, is_shard))
        step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
        if self.summary and not (step_summary and self.summary == Path(step_summary)):
            _put(self.summary, markdown(results, gate))
        if step_summary:
            try:
                with Path(step_summary).open("a", encoding="utf-8", errors="replace") as file:
                    file.write(f"\n{markdown(results, gate)}\n")
            except OSError as error:  # nobody asked for it, so it must not change the exit code
                progress.say(f"Could not add to GitHub's step summary: {error.strerror}.")


def _put(path: Path, text: str) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8", errors="replace")
    else:
        write_atomically(path, text)
