"""Compute the workload's references in float64: `python scripts/make_references.py`.

Run it after a deliberate change to the model, the text or the checks' inputs, and commit the files.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from harness.builds.weights import published_weights
from harness.domain.progress import Progress
from harness.workload.backends.cpu import Cpu
from harness.workload.subject import DATA, NEW_TOKENS, TRAINING_STEPS, Subject, convolution_inputs, sampled
from harness.workload.training import Trainer


def model_references(subject: Subject) -> dict[str, Tensor]:
    model, batch, sequence = subject.model().double(), subject.check_batch(), subject.prompt
    with torch.no_grad():
        logits = sampled(model(batch))
        for _ in range(NEW_TOKENS):  # without the cache, so that the cache is judged by other code
            sequence = torch.cat([sequence, model(sequence)[:, -1:].argmax(-1)], 1)
        steps = model(sequence[:, :-1])[0, -NEW_TOKENS:]
    best, second = steps.topk(2).values.unbind(-1)
    trainer = Trainer(model, Cpu(), "fp32")  # no autocast, so the model's float64 holds
    return {
        "logits": logits,
        "tokens": sequence[0, -NEW_TOKENS:].clone(),
        "cached_logits": sampled(steps),
        "margins": best - second,
        "losses": torch.stack([trainer.step(batch) for _ in range(TRAINING_STEPS)]),
    }


def convolution_references() -> dict[str, Tensor]:
    images, kernel = (x.double().requires_grad_() for x in convolution_inputs())
    output = F.conv2d(images, kernel, padding=1)
    by_input, by_kernel = torch.autograd.grad(output, (images, kernel), output.detach())
    return {"output": output.detach(), "input gradient": by_input, "kernel gradient": by_kernel}


def write(path: Path, tensors: dict[str, Tensor]) -> None:
    save_file(tensors, path)
    path.chmod(0o644)
    print("wrote", path.name)


if __name__ == "__main__":
    write(DATA / "convolution.safetensors", convolution_references())
    weights = published_weights(offline=False, progress=Progress())
    for subject in (Subject("quick", None), Subject("standard", None), Subject("standard", weights)):
        write(subject.reference_file, model_references(subject))
