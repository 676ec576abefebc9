"""Locks on cards, which all users and caches of this machine share. The system frees them when a process dies."""

import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from harness.builds.cache import digest
from harness.domain.errors import HostError
from harness.domain.host import Card

VARIABLE = "GPUMATRIX_LOCKS"


def card_key(card: Card) -> str:
    return digest(card.vendor, card.uuid or card.index)


def _folder() -> Path:
    """Not in TMPDIR, which differs from one job to the next."""
    shared = tempfile.gettempdir() if sys.platform == "win32" else "/tmp"
    folder = Path(os.environ.get(VARIABLE) or Path(shared, "gpumatrix-locks"))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)  # a sticky folder would keep a user from opening another's lock
    return folder


def _names(card: Card, host: str) -> list[str]:
    if card.is_remote and not card.uuid:  # with one, it may be a card of this very machine
        return [f"{host}-{card_key(card)}"]
    if card.vendor == "cpu" and sys.platform == "linux":  # jobs that were given other processors need not wait
        return [f"cpu-{number}" for number in sorted(os.sched_getaffinity(0))]
    return [card_key(card)]


def claim(cards: Sequence[Card], host: str, held: ExitStack) -> Card | None:
    """All of them, until `held` ends. Or none: then it returns one that is in use."""
    with ExitStack() as taking:
        for card in dict.fromkeys(cards):
            try:
                for name in _names(card, host):
                    taking.enter_context(FileLock(_folder() / f"{name}.lock", mode=0o666).acquire(blocking=False))
            except Timeout:
                return card
            except OSError as error:
                fix = f"Open that folder to all users, or name another in {VARIABLE}."
                raise HostError(f"Cannot lock {error.filename}: {error.strerror}.", fix) from error
        held.enter_context(taking.pop_all())
    return None
