"""One card's answers in one precision, against references computed in float64."""

from __future__ import annotations

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn import functional as F

from .. import answers
from ..answers import array, sampled
from ..attention import attention_answers, attention_reference
from ..backends.base import DTYPES, Backend
from ..decoding import fastest_decoder
from ..judge import Judge
from ..load import generation_rows
from ..recorder import Recorder
from ..subject import DATA, Subject, convolution_inputs
from ..training import Trainer


@pytest.mark.check("logits")
def test_logits(backend: Backend, subjects: list[Subject], precision: str, judge: Judge) -> None:
    for subject in subjects:
        with torch.no_grad(), backend.autocast(precision):
            logits = subject.model().to(backend.device)(subject.check_batch().to(backend.device))
        if logits.dtype != DTYPES[precision]:
            pytest.fail(f"asked for {precision}, but torch computed in {logits.dtype}")
        judge.of(subject).logits("the logits", sampled(logits), subject.reference["logits"])


@pytest.mark.check("loss")
def test_loss(backend: Backend, subjects: list[Subject], precision: str, judge: Judge) -> None:
    for subject in subjects:
        batch = subject.check_batch().to(backend.device)
        with torch.no_grad(), backend.autocast(precision):
            loss = subject.model().to(backend.device).loss(batch[:, :-1], batch[:, 1:])
        judge.of(subject).close("the loss", array(loss.view(1)), subject.reference["losses"][:1])


@pytest.mark.check("gradients")
def test_gradients(backend: Backend, subjects: list[Subject], precision: str, judge: Judge) -> None:
    """With the loss in unequal chunks, as a large batch has it. The `training` check takes it in one piece."""
    for subject in subjects:
        trainer = Trainer(subject.model().to(backend.device), backend, precision)
        trainer.loss_rows = 56
        loss = answers.settled_backward(trainer, subject.check_batch().to(backend.device))
        judge.of(subject).gradients(answers.sketch(answers.gradients_of(trainer.model)), subject.reference["gradients"])
        judge.of(subject).close("the loss in chunks", np.array([loss]), subject.reference["losses"][:1])


@pytest.mark.check("training")
def test_the_weights_after_training(backend: Backend, subjects: list[Subject], precision: str, judge: Judge) -> None:
    for subject in subjects:
        trainer = Trainer(subject.model().to(backend.device), backend, precision)
        judge.of(subject).training(
            answers.training(trainer, subject.check_batch().to(backend.device)), subject.reference
        )


@pytest.mark.check("generation")
def test_greedy_generation_gives_the_stored_tokens(
    backend: Backend, subjects: list[Subject], precision: str, judge: Judge, recorder: Recorder
) -> None:
    for subject in subjects:
        model, prompt = subject.for_inference(backend, precision), subject.prompt.to(backend.device)
        with backend.autocast(precision):
            decoder = fastest_decoder(model, 1, subject.generated_length, backend)
            found = answers.generation(decoder, prompt, subject.reference["tokens"])
        if subject.weights and precision == "fp32":
            text = subject.encoding.decode(subject.prompt[0].tolist() + found["tokens"].tolist())
            recorder.write("facts", sample=text)
        judge.of(subject).generation("generation", found, subject.reference)


@pytest.mark.check("cache")
def test_cached_and_uncached_agree(backend: Backend, subjects: list[Subject], precision: str, judge: Judge) -> None:
    for subject in subjects:
        model, prompt = subject.for_inference(backend, precision), subject.prompt.to(backend.device)
        with backend.autocast(precision):
            uncached = answers.uncached_generation(model, prompt)
            decoder = fastest_decoder(model, 1, subject.generated_length, backend)
            cached = answers.generation(decoder, prompt, uncached["tokens"])
        judge.of(subject).compared_with("uncached").generation(
            "generation through the key-value cache", cached, uncached
        )


@pytest.mark.check("batch")
def test_a_row_of_a_batch_gives_the_stored_tokens(
    backend: Backend, subjects: list[Subject], precision: str, judge: Judge
) -> None:
    for subject in subjects:
        model, prompt = subject.for_inference(backend, precision), subject.prompt.to(backend.device)
        with backend.autocast(precision):
            decoder = fastest_decoder(model, generation_rows(backend), subject.generated_length, backend)
            found = answers.generation(decoder, prompt, subject.reference["tokens"])
        judge.of(subject).generation("generation in a batch", found, subject.reference)


@pytest.mark.check("attention")
def test_the_attention_that_torch_chooses(backend: Backend, precision: str, judge: Judge) -> None:
    found, _ = attention_answers(backend.device, DTYPES[precision])
    for name, wanted in attention_reference().items():
        judge.close(name, found[name], wanted)


@pytest.mark.check("convolution")
def test_a_convolution(backend: Backend, precision: str, judge: Judge) -> None:
    """GPT-2 alone never calls cuDNN, MIOpen or muDNN's convolutions."""
    images, kernel = (x.to(backend.device, DTYPES[precision]).requires_grad_() for x in convolution_inputs())
    bypass = backend.convolution_bypass(images)
    if bypass:
        pytest.fail(f"the convolution proves nothing: {bypass}")
    output = F.conv2d(images, kernel, padding=1)
    gradients = torch.autograd.grad(output, (images, kernel), output.detach())
    wanted = load_file(str(DATA / "convolution.safetensors"))
    for name, found in zip(("output", "input gradient", "kernel gradient"), (output, *gradients)):
        judge.close(f"the convolution's {name}", array(found), wanted[name])
