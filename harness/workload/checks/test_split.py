"""The model's layers spread over the cards, against the same model on one."""

from __future__ import annotations

from typing import Any

import pytest
from torch import nn

from .. import answers
from ..backends.base import Backend
from ..decoding import Decoder
from ..judge import Judge
from ..model import GPT2
from ..subject import Subject


def place(module: nn.Module, backend: Backend) -> None:
    def bring(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        backend.make_current()  # torch chooses an attention kernel for the current card, not for the tensors' own
        return (inputs[0].to(backend.device), *inputs[1:])

    module.to(backend.device).register_forward_pre_hook(bring)


def split(model: GPT2, backends: list[Backend], home: Backend) -> None:
    """Consecutive layers to each card. The embeddings and the head stay at `home`."""
    for index, block in enumerate(model.h):
        place(block, backends[index * len(backends) // len(model.h)])
    place(model.ln_f, home)


@pytest.mark.check("split-generation")
def test_split_layers_give_one_cards_tokens(
    backends: list[Backend], subjects: list[Subject], precision: str, judge: Judge
) -> None:
    first = backends[0]
    for subject in subjects:
        prompt, layers = subject.prompt.to(first.device), subject.config.layers
        for start in range(0, len(backends), layers):  # in turns, if there are more cards than layers
            model = subject.for_inference(first, precision)
            with first.autocast(precision):
                alone = answers.uncached_generation(model, prompt)
                split(model, backends[start : start + layers], first)
                found = answers.generation(Decoder(model, 1, subject.generated_length), prompt, alone["tokens"])
            judge.of(subject).compared_with("one card").generation("generation split over the cards", found, alone)
