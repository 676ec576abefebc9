"""The device's answers against references computed in float64. docs/checks.md derives the tolerances."""

from __future__ import annotations

import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from ..backends.base import DTYPES, Backend
from ..job import Job
from ..recorder import Recorder
from ..subject import DATA, NEW_TOKENS, TRAINING_STEPS, Subject, convolution_inputs, sampled
from ..training import Trainer

# As a share of the reference's largest value. Half precision sums in fp32, so a few roundings dominate: 8 units.
# fp32 rounds at every addition, in an order that differs between devices: 2,048 units, still far below one of fp16.
TOLERANCES = {"fp32": 2048 * 2.0**-24, "fp16": 8 * 2.0**-11, "bf16": 8 * 2.0**-8}


def distance(found: Tensor, reference: Tensor) -> float:
    assert found.shape == reference.shape
    return float((found.detach().cpu().double() - reference).abs().max() / reference.abs().max())


@pytest.fixture
def subjects(subject: Subject, each_precision: str) -> list[Subject]:
    """The published model's logits share an offset of 100 or more, which in half precision can hide a fault."""
    return [subject, Subject("quick", None)] if subject.weights and each_precision != "fp32" else [subject]


@pytest.mark.check("logits")
def test_logits_match_the_reference(
    backend: Backend, subjects: list[Subject], each_precision: str, recorder: Recorder
) -> None:
    for subject in subjects:
        judge_logits(backend, subject, each_precision, recorder)


def judge_logits(backend: Backend, subject: Subject, precision: str, recorder: Recorder) -> None:
    model = subject.model().to(backend.device)
    with torch.no_grad(), backend.autocast(precision):
        logits = model(subject.check_batch().to(backend.device))
    if logits.dtype != DTYPES[precision]:
        pytest.fail(f"asked for {precision}, but torch computed in {logits.dtype}")
    error = distance(sampled(logits.cpu().double()), subject.reference["logits"])
    recorder.within("logits", error, TOLERANCES[precision])


@pytest.mark.check("training")
def test_the_loss_falls_on_real_text(
    job: Job, backend: Backend, subject: Subject, each_precision: str, recorder: Recorder
) -> None:
    trainer = Trainer(subject.model().to(backend.device), backend, each_precision, job.compile)
    batch = subject.check_batch().to(backend.device)
    losses = torch.stack([trainer.step(batch) for _ in range(TRAINING_STEPS)]).cpu()
    wanted = subject.reference["losses"]
    print("losses:", losses.tolist(), "reference:", wanted.tolist())
    recorder.within("the first loss", distance(losses[:1], wanted[:1]), TOLERANCES[each_precision])
    if not losses[0] - losses[-1] >= (wanted[0] - wanted[-1]) / 2:
        pytest.fail(f"the loss went from {losses[0]:.3f} to {losses[-1]:.3f}; it should fall to {wanted[-1]:.3f}")
    if each_precision == "fp32":  # in half precision Adam amplifies rounding, and fp16 may skip a step
        recorder.within("the losses", distance(losses, wanted), 8 * TOLERANCES["fp32"])


@pytest.mark.check("generation")
def test_greedy_generation_gives_the_stored_tokens(
    backend: Backend, subjects: list[Subject], each_precision: str, recorder: Recorder
) -> None:
    for subject in subjects:
        judge_generation(backend, subject, each_precision, recorder)


def judge_generation(backend: Backend, subject: Subject, precision: str, recorder: Recorder) -> None:
    model = subject.model().to(backend.device)
    model.cast_matrices(DTYPES[precision])
    prompt, stored = subject.prompt.to(backend.device), subject.reference["tokens"]
    tolerance = TOLERANCES[precision]
    with torch.no_grad(), backend.autocast(precision):
        tokens = model.generate(prompt, NEW_TOKENS)[0].cpu()
        # Feeding the stored tokens judges the cache at every step, also after a near tie went the other way.
        cache = model.new_cache(1, prompt.size(1) + NEW_TOKENS)
        steps = [model.next_logits(prompt, cache, 0)]
        for index, token in enumerate(stored[:-1].to(backend.device)):
            steps.append(model.next_logits(token.view(1, 1), cache, prompt.size(1) + index))
    if subject.weights and precision == "fp32":
        recorder.write("facts", sample=subject.encoding.decode(subject.prompt[0].tolist() + tokens.tolist()))

    wanted = subject.reference["cached_logits"]
    recorder.within("cached logits", distance(sampled(torch.cat(steps).cpu().double()), wanted), tolerance)
    differing = (tokens != stored).nonzero()
    if len(differing):
        first = int(differing[0])
        if subject.reference["margins"][first] > 2 * tolerance * wanted.abs().max():  # more than rounding can overturn
            pytest.fail(f"new token {first + 1} is {int(tokens[first])}, and should be {int(stored[first])}")


@pytest.mark.check("convolution")
def test_a_convolution_matches_the_reference(backend: Backend, each_precision: str, recorder: Recorder) -> None:
    """GPT-2 alone never calls cuDNN, MIOpen or muDNN's convolutions."""
    images, kernel = (x.to(backend.device, DTYPES[each_precision]).requires_grad_() for x in convolution_inputs())
    bypass = backend.convolution_bypass(images)
    if bypass:
        pytest.fail(f"the convolution proves nothing: {bypass}")
    output = F.conv2d(images, kernel, padding=1)
    gradients = torch.autograd.grad(output, (images, kernel), output.detach())
    wanted = load_file(str(DATA / "convolution.safetensors"))
    for name, found in zip(("output", "input gradient", "kernel gradient"), (output, *gradients)):
        recorder.within(f"the convolution's {name}", distance(found, wanted[name]), TOLERANCES[each_precision])
