"""One benchmark on a card at a time, among all the clients of an engine. They share no file, so labels tell."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from docker.models.containers import Container

from harness.domain.crew import pause
from harness.domain.execution import Log
from harness.runners.claims import card_key
from harness.runners.docker.engine import Engine
from harness.runners.launch import Launch

CARDS_LABEL = "gpumatrix.cards"
STALE_SECONDS = 600  # a container that was never started in this time has lost its client


def _claiming(engine: Engine, keys: set[str]) -> list[dict[str, Any]]:
    listed = engine.client.api.containers(all=True, filters={"label": CARDS_LABEL})
    return [one for one in listed if keys & set(one["Labels"][CARDS_LABEL].split())]


def _is_alone(engine: Engine, keys: set[str], own: Container) -> bool:
    listed = _claiming(engine, keys)
    now = max((one["Created"] for one in listed), default=0)  # by the engine's clock
    return not any(
        one["State"] in ("running", "paused") or (one["State"] == "created" and now - one["Created"] < STALE_SECONDS)
        for one in listed
        if one["Id"] != own.id
    )


@contextmanager
def in_turn(
    engine: Engine,
    launch: Launch,
    create: Callable[[dict[str, str]], AbstractContextManager[Container]],
    log: Log,
) -> Iterator[Container]:
    """Each client creates its container and then looks, so of two rivals at least one sees the other and steps back.

    One that times nothing waits too, but has no label, so that nobody waits for it.
    """
    keys = {card_key(card) for card in launch.cards}
    while True:
        with create({CARDS_LABEL: " ".join(sorted(keys))} if launch.may_time else {}) as container:
            if not keys or _is_alone(engine, keys, container):
                yield container
                return
        log.progress.doing("waiting for another benchmark to leave the device")
        pause(random.uniform(0.5, 3))
        while any(one["State"] in ("running", "paused") for one in _claiming(engine, keys)):
            engine.sweep()
            pause(2)
