"""From logits to tokens, with the meanings that transformers gives to temperature, top-k and top-p."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..decoding import Decoder
from .order import Refusal


@dataclass(frozen=True)
class Sampler:
    temperature: float = 0.8  # 0: greedy
    top_k: int = 0  # 0: no limit
    top_p: float = 0.95

    def kept(self, logits: Tensor) -> Tensor:
        """(B, V), with minus infinity for the tokens that may not be drawn."""
        logits = (logits - logits.max(-1, keepdim=True).values) / self.temperature
        if 0 < self.top_k < logits.size(-1):
            logits = logits.masked_fill(logits < logits.topk(self.top_k).values[:, -1:], -math.inf)
        if self.top_p < 1:
            rising, order = logits.sort(-1)
            is_in_tail = rising.softmax(-1).cumsum(-1) <= 1 - self.top_p
            is_in_tail[:, -1] = False
            logits = logits.masked_fill(is_in_tail.scatter(1, order, is_in_tail), -math.inf)
        return logits

    def draw(self, logits: Tensor, streams: Sequence[random.Random]) -> list[int]:
        """Each row has its own stream of chance, so a seed gives the same samples at any batch size."""
        if not bool(logits.isfinite().all()):
            raise Refusal("stack", "The model gave NaN or infinity.", "Use --precision fp32, or another --model.")
        if self.temperature < 1e-6:
            return [int(token) for token in logits.argmax(-1).cpu()]
        totals = self.kept(logits.float()).softmax(-1).cpu().double().cumsum(-1)
        marks = torch.tensor([[stream.random()] for stream in streams], dtype=torch.float64) * totals[:, -1:]
        return [int(token) for token in torch.searchsorted(totals, marks, right=True)]


def continuations(
    decoder: Decoder, prompt: list[int], sampler: Sampler, streams: Sequence[random.Random], count: int, end: int | None
) -> Iterator[dict[int, int]]:
    """Each step's new token by row. A row stops at `end`. A full context is cut to its last three quarters."""
    context, device = decoder.model.config.context, decoder.model.wte.weight.device
    history, running = [prompt[-context:] for _ in streams], set(range(len(streams)))
    start = 0
    for _ in range(count):
        if len(history[0]) > context:
            history, start = [row[-max(context * 3 // 4, 1) :] for row in history], 0
        logits = decoder.next_logits(torch.tensor([row[start:] for row in history]).to(device), start)
        start, drawn = len(history[0]), sampler.draw(logits, streams)
        for row, token in zip(history, drawn):
            row.append(token)
        running = {row for row in running if drawn[row] != end}
        if not running:
            return
        yield {row: drawn[row] for row in sorted(running)}
