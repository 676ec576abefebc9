"""How many sequences a card has room for, found by trying."""

from __future__ import annotations

import torch

from ..backends.base import Backend, is_out_of_memory
from ..model import GPT2, Config
from ..training import Trainer
from .order import Refusal
from .team import Team

SHORTEST = 64


def has_room(config: Config, backend: Backend, precision: str, rows: int, length: int) -> bool:
    def rehearse() -> None:
        model = GPT2(config).to(backend.device)
        for weight in model.parameters():
            torch.nn.init.constant_(weight, 0.01)
        trainer, batch = Trainer(model, backend, precision), torch.zeros(2 * rows, length + 1, dtype=torch.long)
        for _ in range(2):  # the second beside the optimizer's state; two passes, so beside the gradients too
            trainer.step(batch.to(backend.device), 2)
        backend.synchronize()

    try:
        rehearse()
        fits = True
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        fits = False
    backend.release_memory()
    return fits


def largest(config: Config, team: Team, precision: str, most: int, length: int) -> tuple[int, int]:
    """The sequences in one card's pass, a divisor of `most`, and their length: shorter only if one does not fit."""
    shapes = [(rows, length) for rows in range(most, 0, -1) if most % rows == 0]
    shapes += [(1, length >> shift) for shift in range(1, 12) if length >> shift >= SHORTEST]
    for rows, tokens in shapes:
        if team.least(has_room(config, team.backend, precision, rows, tokens)):
            return rows, tokens
    raise Refusal(
        "input", "The card has no room to train this model at all.", "Use a smaller --model, or --device cpu."
    )


def flags_for(rows: int, per_pass: int, length: int | None = None) -> str:
    flags = f"--batch-size {per_pass} --accumulation {rows // per_pass}"
    return f"{flags} --sequence-length {length}" if length else flags
