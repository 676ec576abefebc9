"""Answers against what they should be. docs/checks.md derives the tolerances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pytest

from .answers import TRAINING_STEPS, Answers, Array
from .recorder import Recorder
from .subject import Subject

# In units of rounding, as a share of the reference's largest value. Reduced precision sums in fp32, so a few roundings
# dominate; TF32 may truncate, which doubles its unit. fp32 rounds at every addition, in each device's own order.
TOLERANCES = {"fp32": 2048 * 2.0**-24, "tf32": 8 * 2.0**-10, "fp16": 8 * 2.0**-11, "bf16": 8 * 2.0**-8}
SOFTMAX_GAIN = 8  # a gradient's relative error is the logits' absolute one, and logits are several units large


def fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)


def require_numbers(what: str, found: Array) -> None:
    if np.isnan(found).any():
        fail(f"NaN in {what}")
    if np.isinf(found).any():
        fail(f"infinity in {what}")


def repeats(tokens: Array) -> bool:
    """Whether the second half cycles through a few tokens."""
    tail = tokens[len(tokens) // 2 :]
    return any((tail[period:] == tail[:-period]).all() for period in (1, 2, 3))


@dataclass(frozen=True)
class Judge:
    recorder: Recorder
    precision: str
    against: str = ""  # another run on the device, if not the reference

    def compared_with(self, other: str) -> Judge:
        return Judge(self.recorder, self.precision, f", against {other}")

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.precision] * (2 if self.against else 1)  # then both sides round

    def close(self, what: str, found: Array, wanted: Array, gain: float = 1) -> None:
        if found.shape != wanted.shape:
            fail(f"{what}: the shape is {found.shape}, and should be {wanted.shape}")
        require_numbers(what, found)
        require_numbers(f"what {what} should be{self.against}", wanted)
        error = np.abs(found - wanted).max() / np.abs(wanted).max()
        self.recorder.within(what + self.against, float(error), gain * self.tolerance)

    def _worst(self, what: str, names: dict[int, str], found: Array, wanted: Array, tolerance: float) -> None:
        errors = np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        worst = max(names, key=lambda row: errors[row])
        self.recorder.within(what.format(names[worst]) + self.against, float(errors[worst]), tolerance)

    def _can_tell(self, subject: Subject) -> bool:
        """The published model's logits are over 100, where reduced precision leaves little of a gradient."""
        return self.precision == "fp32" or not subject.weights

    def gradients(self, subject: Subject, found: Array, wanted: Array) -> None:
        require_numbers("the gradients", found)
        if self._can_tell(subject):
            names = dict(enumerate(subject.state))
            self._worst("the gradient of {}", names, found, wanted, SOFTMAX_GAIN * self.tolerance)

    def training(self, subject: Subject, found: Answers, wanted: Answers) -> None:
        losses, steps = found["losses"], f"{TRAINING_STEPS} optimizer steps"
        require_numbers("the losses", losses)
        require_numbers(f"the weights after {steps}", found["updates"])
        if not found["updates"].any():
            fail(f"the optimizer did nothing: the weights are unchanged after {steps}")
        if self._can_tell(subject):
            # Adam moves a weight by its gradient's sign, so an error e turns round a share e of the moves.
            # Matrices only: part of the attention bias has no true gradient, and moves by rounding alone.
            names = {row: name for row, (name, weight) in enumerate(subject.state.items()) if weight.dim() == 2}
            tolerance = 2 * self.tolerance**0.5
            self._worst(f"the change in {{}} after {steps}", names, found["updates"], wanted["updates"], tolerance)
        if self.precision == "fp32":
            self.close("the losses", losses, wanted["losses"], SOFTMAX_GAIN)
        if losses[0] - losses[-1] < (wanted["losses"][0] - wanted["losses"][-1]) / 2:
            fail(
                f"the loss went from {losses[0]:.3f} to {losses[-1]:.3f}; it should fall to {wanted['losses'][-1]:.3f}"
            )

    def whole_run(self, subject: Subject, found: Answers, wanted: Answers) -> None:
        self.close("the first loss", found["losses"][:1], wanted["losses"][:1])
        self.gradients(subject, found["gradients"], wanted["gradients"])
        self.training(subject, found, wanted)

    def generation(self, what: str, found: Answers, wanted: Answers) -> None:
        require_numbers(f"the logits of {what}", found["step_logits"])
        try:
            self.close(f"the logits of {what}", found["step_logits"], wanted["step_logits"])
            # Either of the top two may move by the tolerance. After a near tie, a run's own tokens may go their way.
            decided = wanted["margins"] > 2 * self.tolerance * np.abs(wanted["step_logits"]).max()
            first_difference = np.flatnonzero(found["tokens"] != wanted["tokens"])[:1]
            for kind, places in (("tokens", first_difference), ("picks", np.arange(len(decided)))):
                for place in places:
                    token, right = found[kind][place], wanted[kind][place]
                    if decided[place] and token != right:
                        fail(f"new token {place + 1} of {what} is {token}, and should be {right}{self.against}")
        except pytest.fail.Exception as failure:
            if repeats(found["tokens"]) and not repeats(wanted["tokens"]):
                fail(f"degenerate repetition: the output ends in {found['tokens'][-6:].tolist()}; {failure.msg}")
            raise
