"""Which cell gets the cards next. Two benchmarks never share one, whoever started them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from harness.domain.crew import pause
from harness.domain.host import Card
from harness.domain.progress import Progress
from harness.domain.result import Finding
from harness.jobs.running.admission import assign_cards
from harness.jobs.running.attempt import Attempt
from harness.runners.claims import claim
from harness.runners.launch import Launch

MUTEX = threading.Lock()
UNTIMED: set[tuple[str, Card]] = set()  # the cards of this process's cells that hold no lock, with their hosts


def _keep(attempt: Attempt, locks: ExitStack, held: ExitStack) -> None:
    """A cell that times nothing has waited for others' benchmarks, but makes no other run wait, even if it hangs."""
    with suppress(OSError):  # the cell will say what is wrong with its file
        if Launch(attempt.cell, attempt.cards, None, None).may_time:
            held.enter_context(locks.pop_all())
            return
    own = {(attempt.host, card) for card in attempt.cards}
    UNTIMED.update(own)
    held.callback(UNTIMED.difference_update, own)


def _gets_cards(attempt: Attempt, cards: Sequence[Card], held: ExitStack) -> bool:
    """Any that fit, not only those that it was first given."""
    if attempt.is_over or not attempt.cards:
        return True
    free = [card for card in cards if not card.lacks_instances and (attempt.host, card) not in UNTIMED]
    while not isinstance(chosen := assign_cards(attempt.planned, free), Finding):
        with ExitStack() as locks:
            if not (taken := claim(chosen, attempt.host, locks)):
                attempt.cards = chosen
                _keep(attempt, locks, held)
                return True
        free.remove(taken)
    return False


@contextmanager
def next_turn(waiting: list[Attempt], cards: Sequence[Card], progress: Progress) -> Iterator[Attempt | None]:
    """It leaves `waiting`, and holds its cards until the context ends. None: nobody waits."""
    with ExitStack() as held:
        has_waited = False
        while True:
            with MUTEX:
                attempt = next((one for one in waiting if _gets_cards(one, cards, held)), None)
                if attempt:
                    waiting.remove(attempt)
                if attempt or not waiting:
                    break
            if not has_waited:
                progress.doing("waiting for another benchmark to leave the device")
            has_waited = True
            pause(0.3)
        yield attempt
