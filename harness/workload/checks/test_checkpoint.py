"""A checkpoint saved from the device and loaded on to it again."""

from __future__ import annotations

import io

import numpy as np
import pytest
import torch

from ..answers import array, sampled
from ..backends.base import Backend
from ..judge import Judge
from ..model import GPT2
from ..subject import Subject


@pytest.mark.check("checkpoint")
@torch.no_grad()
def test_a_loaded_checkpoint_gives_the_same_outputs(backend: Backend, subject: Subject, judge: Judge) -> None:
    batch, file = subject.check_batch().to(backend.device), io.BytesIO()
    saved, loaded = subject.model().to(backend.device), GPT2(subject.config).to(backend.device)
    for weight in loaded.parameters():
        weight.zero_()  # reused memory could hold the right values already
    torch.save(saved.state_dict(), file)
    file.seek(0)
    loaded.load_state_dict(torch.load(file))
    for name, weight in loaded.named_parameters():
        if not np.array_equal(array(weight), array(subject.state[name])):
            pytest.fail(f"the checkpoint came back with other values in {name}")
    judge.compared_with("before saving").close("the logits", sampled(loaded(batch)), sampled(saved(batch)))
