"""The cards' temperature and throttling, read from the host while a soak runs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from harness.domain.host import Card, Reading
from harness.domain.result import CardState
from harness.vendors import VENDORS

INTERVAL_SECONDS = 2.0


@contextmanager
def readings(cards: Sequence[Card], is_loaded: Callable[[], bool]) -> Iterator[list[list[Reading]]]:
    """A list for each card, which grows whenever `is_loaded`."""
    taken: list[list[Reading]] = [[] for _ in cards]
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(INTERVAL_SECONDS):
            for card, own in zip(cards, taken, strict=True) if is_loaded() else ():
                own.append(VENDORS[card.vendor].sense(card))

    threading.Thread(target=watch, daemon=True).start()  # never joined: a lost card can block its driver's calls
    try:
        yield taken
    finally:
        finished.set()


def state_over(taken: Sequence[Reading]) -> CardState:
    celsius = [reading.celsius for reading in taken if reading.celsius is not None]
    told = [reading.throttled_by for reading in taken if reading.throttled_by is not None]
    return CardState(
        first_celsius=celsius[0] if celsius else None,
        highest_celsius=max(celsius, default=None),
        throttled_share=sum(map(bool, told)) / len(told) if told else None,
        throttled_by=sorted({reason for reasons in told for reason in reasons}),
    )
