"""The model on all the cards, against the same model on one."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
import torch
from torch import nn

from .. import answers
from ..backends.base import DTYPES, Backend
from ..judge import Judge
from ..model import GPT2
from ..rank import Rank
from ..ranks import Ranks
from ..subject import Subject
from ..training import Trainer


def place(module: nn.Module, device: torch.device) -> None:
    def bring(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return (inputs[0].to(device), *inputs[1:])

    module.to(device).register_forward_pre_hook(bring)


def split(model: GPT2, devices: list[torch.device]) -> None:
    """Consecutive layers to each card. The embeddings and the head stay where they are."""
    for index, block in enumerate(model.h):
        place(block, devices[index * len(devices) // len(model.h)])
    place(model.ln_f, model.wte.weight.device)


@pytest.mark.check("split-generation")
def test_split_layers_give_one_cards_tokens(
    backends: list[Backend], subjects: list[Subject], precision: str, judge: Judge
) -> None:
    first, devices = backends[0], [backend.device for backend in backends]
    for subject in subjects:
        prompt, layers = subject.prompt.to(first.device), subject.config.layers
        for start in range(0, len(devices), layers):  # in turns, if there are more cards than layers
            model = subject.model().to(first.device)
            model.cast_matrices(DTYPES[precision])
            with first.autocast(precision):
                alone = answers.uncached_generation(model, prompt)
                split(model, devices[start : start + layers])
                found = answers.generation(model, prompt, alone["tokens"])
            judge.of(subject).compared_with("one card").generation("generation split over the cards", found, alone)


@pytest.mark.check("ddp")
def test_ddp_agrees_with_one_card(
    backend: Backend, ranks: Ranks, subjects: list[Subject], precision: str, judge: Judge
) -> None:
    ranks.require_collectives()
    for subject in subjects:
        batch = subject.check_batch(backend.count).to(backend.device)
        alone = answers.training(Trainer(subject.model().to(backend.device), backend, precision), batch, backend.count)
        ranks.make_room()
        runs = ranks.call(Rank.train, subject.profile, subject.weights, precision)
        together = {**runs[0], "losses": np.mean([run["losses"] for run in runs], 0)}
        judge.of(subject).compared_with("one card at the same total batch").whole_run(together, alone)
        for card, run in enumerate(runs):  # they apply one sum, so only the optimizer's own rounding may differ
            replicas = Judge(judge.recorder, "fp32", subject).compared_with("card 0")
            replicas.close(f"the gradients on card {card}", run["gradients"], runs[0]["gradients"])
            replicas.training({**together, "updates": run["updates"]}, together)
        ranks.call(Rank.release)
