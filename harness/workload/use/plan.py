"""A run's settings, with the defaults filled in, and its schedule."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from .corpus import Corpus
from .order import Refusal, Training

EPOCHS = 3
FINAL_SHARE = 0.1  # of the learning rate, at the end of its decay


@dataclass(frozen=True)
class Plan:
    rows: int  # the sequences in one update, over all passes and cards
    length: int
    learning_rate: float
    decay: str
    steps: int | None = None  # None: as long as the time lasts
    warm_up: int = 0

    @classmethod
    def default(cls, asked: Training, cards: int, on_cpu: bool, context: int, is_pretrained: bool) -> Plan:
        usual = 4 if on_cpu and is_pretrained else 8
        batch = asked.batch_size or math.ceil(usual / cards) * cards
        length = asked.sequence_length or min(context, 128 if on_cpu else 1024)
        rate = asked.learning_rate if asked.learning_rate is not None else 5e-5 if is_pretrained else 1e-3
        return cls(batch * (asked.accumulation or 1), length, rate, asked.decay)

    def over(self, corpus: Corpus, asked: Training, resumed: bool) -> Plan:
        """With its number of steps, which a run that is resumed may raise."""
        if corpus.sequences < self.rows:
            raise _too_short(corpus, self.rows)
        epochs = asked.epochs or (None if asked.steps or asked.max_minutes else EPOCHS)
        limits = (asked.steps, math.ceil(epochs * corpus.sequences / self.rows) if epochs else None)
        steps = min(filter(None, limits), default=None)
        usual = min(100, (steps or 200) // 10)
        warm_up = self.warm_up if resumed else usual if asked.warm_up is None else asked.warm_up
        return replace(self, steps=steps, warm_up=warm_up)

    def rate_at(self, step: int) -> float:
        """For the update that makes this step, counted from 1."""
        if step <= self.warm_up:
            return self.learning_rate * step / self.warm_up
        if self.steps is None or self.decay == "none":
            return self.learning_rate
        done = (step - self.warm_up - 1) / max(self.steps - self.warm_up - 1, 1)
        left = 1 - done if self.decay == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (FINAL_SHARE + (1 - FINAL_SHARE) * left)


def _too_short(corpus: Corpus, rows: int) -> Refusal:
    needed = (rows + corpus.held_out) * corpus.length + 1
    cause = f"The text is too short for one batch: it has {corpus.tokens:,} tokens, and {rows} sequences of"
    cause += f" {corpus.length}{' with the held-out ones' * bool(corpus.held_out)} need {needed:,}."
    for length in (corpus.length >> shift for shift in range(12) if corpus.length >> shift >= 8):
        if replace(corpus, length=length).sequences >= rows:
            return Refusal("input", cause, f"Add more text, or use --sequence-length {length}.")
    return Refusal("input", cause, "Add more text, or lower --batch-size and --sequence-length.")
