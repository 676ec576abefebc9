"""The planned cells as a job matrix for GitHub Actions."""

import json
from collections.abc import Sequence

from harness.domain.cell import ANY_DEVICE, LABELS
from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.domain.result import PlannedCell

MOST_JOBS = 256  # GitHub's limit for one matrix
KEYS = {"id", "device", "count", "driver", "mode", *LABELS, "prediction"}


def _only(cell: PlannedCell) -> str:
    """`run` puts the card that it finds in the place of `any`."""
    return "*" + cell.id.removeprefix(ANY_DEVICE) if cell.device == ANY_DEVICE else cell.id


def github_matrix(cells: Sequence[PlannedCell], force: bool, progress: Progress) -> str:
    """On one line, as a step's output must be. A job for an incompatible cell could only fail."""
    kept = [cell for cell in cells if force or cell.prediction != "incompatible"]
    if len(kept) < len(cells):
        progress.say(f"Left out as incompatible: {len(cells) - len(kept)} of {len(cells)} cells. --force keeps them.")
    if not 0 < len(kept) <= MOST_JOBS:
        cause = f"GitHub takes 1 to {MOST_JOBS} jobs in a matrix, and this one has {len(kept)}."
        raise InputError(cause, "Split it with --only." if kept else "See `gpumatrix plan`.")
    return json.dumps({"include": [cell.model_dump(include=KEYS) | {"only": _only(cell)} for cell in kept]})
