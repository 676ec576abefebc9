"""`exec`: the user's own program, in a cell that has passed."""

from collections.abc import Callable, Sequence
from pathlib import Path

from harness.builds.in_use import using_cache
from harness.domain.errors import InputError
from harness.domain.options import Options
from harness.domain.progress import Progress
from harness.jobs.gate import admit
from harness.runners.runner import Program, Share


def execute(command: Sequence[str], options: Options | None = None, *, progress: Progress | None = None) -> int:
    """Run the command in the current folder, with the cell's cards and workaround. Returns its exit code."""
    return admitted(command, options or Options(), progress or Progress())()


def admitted(command: Sequence[str], options: Options, progress: Progress) -> Callable[[], int]:
    """In two stages, so that the command line can give up the terminal between them."""
    if not command or isinstance(command, str):
        raise InputError("There is no command to run.", "Give it after --, as in: gpumatrix exec -- python train.py")
    ticket = admit(options, "exec", None, progress)
    program = Program(ticket.cell, ticket.cards, command, [Share("work", Path.cwd(), writable=True)], progress)
    return using_cache()(lambda: ticket.runner.interact(ticket.environment, program))
