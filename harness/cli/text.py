"""Plain text, for commands that should not wait for rich to load."""

import sys
import textwrap
from collections.abc import Sequence

from harness.domain.execution import printable
from harness.domain.progress import Progress
from harness.domain.result import Finding


class Remarks(Progress):
    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)


def mark(notes: dict[str, int], texts: Sequence[str]) -> str:
    return " ".join(f"[{notes.setdefault(text, len(notes) + 1)}]" for text in texts)


def with_matrix(text: str, matrix: str | None) -> str:
    return f"{text}\n\n{textwrap.indent(matrix, '    ')}" if matrix else text


def finding_text(finding: Finding) -> str:
    is_news = finding.quote and finding.quote not in finding.cause
    lines = [
        finding.cause,
        *([f"Log: {finding.quote}"] if is_news else []),
        *([f"Fix: {finding.fix}"] if finding.fix else []),
    ]
    return with_matrix("\n".join(lines).replace("\n", "\n    "), finding.matrix)
