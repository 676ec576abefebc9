"""The model under test, with its weights and inputs. The checks and the reference script both start here."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from .model import GPT2, Config
from .tokenizer import byte_encoding, gpt2_encoding

DATA = Path(__file__).parent / "data"
CONFIGS = {"standard": Config(), "quick": Config(vocabulary=256, context=256, width=128, layers=2, heads=4)}
PROMPT = "The days of the week are Monday, Tuesday, Wednesday,"
NEW_TOKENS = 16
TRAINING_STEPS = 5


def seeded(random: np.random.RandomState, shape: tuple[int, ...], spread: float) -> Tensor:
    """NumPy promises that RandomState's stream never changes; torch makes no such promise."""
    return torch.from_numpy((random.uniform(-1, 1, shape) * (spread * 3**0.5)).astype(np.float32))


def convolution_inputs() -> tuple[Tensor, Tensor]:
    random = np.random.RandomState(1)
    return seeded(random, (2, 16, 12, 12), 1.0), seeded(random, (16, 16, 3, 3), 1 / 12)


def sampled(logits: Tensor) -> Tensor:
    """The part of (B, T, V) logits that is stored: about 128 evenly spaced columns, and each row's log-sum-exp."""
    columns = logits[..., :: logits.size(-1) // 128]
    return torch.cat([columns, logits.logsumexp(-1, keepdim=True)], -1)


class Subject:
    def __init__(self, profile: str, weights: Path | None) -> None:
        self.profile, self.weights = profile, weights
        self.config = CONFIGS[profile]
        self.encoding = gpt2_encoding(weights) if weights else byte_encoding()
        self.text = torch.tensor(self.encoding.encode((DATA / "text.txt").read_text(encoding="utf-8")))
        self.prompt = torch.tensor([self.encoding.encode(PROMPT)])
        self.reference_file = DATA / f"{profile}-{'published' if weights else 'seeded'}.safetensors"

    @cached_property
    def reference(self) -> dict[str, Tensor]:
        return load_file(str(self.reference_file))

    def batch(self, rows: int, length: int) -> Tensor:
        """Consecutive stretches of the text, which repeats when it runs out."""
        return self.text[torch.arange(rows * length) % len(self.text)].view(rows, length)

    def check_batch(self) -> Tensor:
        return self.batch(2, 49)

    @torch.no_grad()
    def model(self) -> GPT2:
        """A fresh fp32 model on the CPU."""
        model = GPT2(self.config)
        if self.weights:
            with safe_open(str(self.weights / "model.safetensors"), "pt") as file:
                for name, parameter in model.named_parameters():
                    parameter.copy_(file.get_tensor(name))
            return model
        random = np.random.RandomState(0)
        for name, parameter in model.named_parameters():
            # Unit gain and no neutral value anywhere, so that a fault in any layer reaches the logits.
            # Strong positions keep the greedy tokens from settling on one.
            is_layer_matrix = name.startswith("h.") and parameter.dim() == 2
            spread = parameter.size(0) ** -0.5 if is_layer_matrix else 1.0 if name == "wpe.weight" else 0.1
            centre = 1.0 if "ln_" in name and name.endswith("weight") else 0.0
            parameter.copy_(seeded(random, tuple(parameter.shape), spread) + centre)
        return model
