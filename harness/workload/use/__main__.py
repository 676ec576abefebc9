from __future__ import annotations

import faulthandler
import os
import sys
import traceback
from pathlib import Path

from ..attention import switch
from ..backends import load_backend
from ..backends.base import Backend
from .generate import generate
from .order import Order, Refusal, listen, tell
from .team import Team
from .train import train


def witnessed(order: Order, rank: int) -> Backend:
    backend = load_backend(order.backend, rank, len(order.cards))
    backend.prepare(order.precision)
    switch(dict.fromkeys(order.broken_kernels, False))
    found = backend.identity()
    expected = order.verified_on[rank] if order.verified_on else found.name
    if found.name != expected or not found.is_the_card(order.cards[rank]):
        cause = f"torch runs on {found.name}, which is not the device that the cell is for ({expected})."
        raise Refusal("host", cause, "Verify the cell again with `gpumatrix run`.")
    return backend


def main(order_file: Path, rank: int = 0, meeting_place: str = "") -> int:
    faulthandler.enable()
    listen()
    order = Order.read(order_file)
    try:
        backend = witnessed(order, rank)
        if order.task == "train":
            train(order, Team(backend, order_file, meeting_place))
        else:
            generate(order, backend)
    except Refusal as refusal:
        tell("refused", **refusal.fields)
        return 1
    except OSError as error:
        tell("refused", blame="host", cause=f"{error}.", fix="Check the free disk space and the folder's permissions.")
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    code = main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]) if sys.argv[2:] else main(Path(sys.argv[1]))
    sys.stdout.flush()
    os._exit(code)  # a process group's own teardown can hang
