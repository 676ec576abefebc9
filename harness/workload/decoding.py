"""Generation, a token at a time through a cache that is made once."""

from __future__ import annotations

import torch
from torch import Tensor

from .backends.base import Backend
from .model import GPT2
from .sliced import FEW_ROWS, SlicedPass, lay_out


class Decoder:
    """For `rows` sequences of up to `length` tokens. A prompt at position 0 starts it afresh."""

    def __init__(self, model: GPT2, rows: int, length: int) -> None:
        self.model, self.rows, self.cache = model, rows, model.new_cache(rows, length)

    @torch.no_grad()
    def next_logits(self, tokens: Tensor, start: int) -> Tensor:
        """(B, V), which the next call may overwrite."""
        return self.model.next_logits(tokens, self.cache, start)

    def generate(self, prompt: Tensor, count: int) -> Tensor:
        """The greedy continuation alone: (B, count). No token is brought to the host on the way."""
        tokens, start, produced = prompt, 0, []
        for _ in range(count):
            logits = self.next_logits(tokens, start)
            start += tokens.size(1)
            tokens = logits.argmax(-1, keepdim=True)
            produced.append(tokens)
        return torch.cat(produced, 1)


class GraphDecoder(Decoder):
    """One token's kernels are recorded once and replayed, since a GPU runs them faster than Python can start them."""

    def __init__(self, model: GPT2, rows: int, length: int, backend: Backend) -> None:
        super().__init__(model, rows, -(-length // 16) * 16)  # fused attention wants its mask aligned
        self.tokens = torch.zeros(rows, 1, dtype=torch.long).to(backend.device)
        self.position = torch.zeros(1, dtype=torch.long).to(backend.device)
        with torch.no_grad():
            self.logits, self.replay = backend.record(lambda: model.next_logits(self.tokens, self.cache, self.position))

    def next_logits(self, tokens: Tensor, start: int) -> Tensor:
        if not start:
            return super().next_logits(tokens, start)
        self.tokens.copy_(tokens)
        self.position.fill_(start)
        self.replay()
        return self.logits


class SlicedDecoder(Decoder):
    """For a CPU. It changes how the model's matrices lie in memory, and none of their values."""

    def __init__(self, model: GPT2, rows: int, length: int) -> None:
        super().__init__(model, rows, length)
        lay_out(model)
        self.passes: dict[int, SlicedPass] = {}

    def next_logits(self, tokens: Tensor, start: int) -> Tensor:
        length = tokens.size(1)
        if self.rows * length > FEW_ROWS:
            return super().next_logits(tokens, start)
        if length not in self.passes:
            self.passes[length] = SlicedPass(self.model, self.cache, self.rows, length)
        return self.passes[length](tokens, start)


def fastest_decoder(model: GPT2, rows: int, length: int, backend: Backend, graph: bool = False) -> Decoder:
    """For a model that will only generate. `graph`: the check of that name has passed."""
    if graph:
        return GraphDecoder(model, rows, length, backend)
    is_mkl = backend.device_type == "cpu" and torch.backends.mkl.is_available()
    return (SlicedDecoder if is_mkl and model.wte.weight.dtype == torch.float32 else Decoder)(model, rows, length)
