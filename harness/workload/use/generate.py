"""`generate`: draws samples, and sends their text to the host piece by piece."""

from __future__ import annotations

import codecs
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..backends import Backend, dtype_of, is_out_of_memory
from ..decoding import Decoder, fastest_decoder
from . import STOP, Refusal, TaskSpec, emit
from .pretrained import Origin


@dataclass(frozen=True)
class Sampler:
    """Draws tokens from logits, with the meanings that transformers gives to temperature, top-k and top-p."""

    temperature: float = 0.8  # 0: greedy
    top_k: int = 0  # 0: no limit
    top_p: float = 0.95

    def kept(self, logits: Tensor) -> Tensor:
        """Return the scaled logits, (B, V), with minus infinity for the tokens that may not be drawn."""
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
        """Draw each row's token from its own random stream, so that the batch size does not change a sample."""
        if not bool(logits.isfinite().all()):
            raise Refusal("stack", "The model gave NaN or infinity.", "Use --precision fp32, or another --model.")
        if self.temperature < 1e-6:
            return [int(token) for token in logits.argmax(-1).cpu()]
        totals = self.kept(logits.float()).softmax(-1).cpu().double().cumsum(-1)
        marks = torch.tensor([[stream.random()] for stream in streams], dtype=torch.float64) * totals[:, -1:]
        return [int(token) for token in torch.searchsorted(totals, marks, right=True)]


def continuations(
    decoder: Decoder,
    prompt: list[int],
    sampler: Sampler,
    streams: Sequence[random.Random],
    count: int,
    end: int | None,
    context: int | None = None,
) -> Iterator[dict[int, int]]:
    """Yield each step's new token by row. A row stops at `end`. A full context is cut to its last three quarters."""
    context = context or decoder.model.config.context
    device = decoder.model.wte.weight.device
    history = [prompt[-context:] for _ in streams]
    running = set(range(len(streams)))
    start = 0
    for _ in range(count):
        if len(history[0]) > context:
            history = [row[-max(context * 3 // 4, 1) :] for row in history]
            start = 0
        logits = decoder.next_logits(torch.tensor([row[start:] for row in history]).to(device), start)
        start = len(history[0])
        drawn = sampler.draw(logits, streams)
        for row, token in zip(history, drawn):
            row.append(token)
        running = {row for row in running if drawn[row] != end}
        if not running:
            return
        yield {row: drawn[row] for row in sorted(running)}


def generate(spec: TaskSpec, backend: Backend) -> None:
    try:
        _generate(spec, backend)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise Refusal("input", "Memory ran out.", "Lower --batch-size, or use a smaller --model.") from error


def _generate(spec: TaskSpec, backend: Backend) -> None:
    flags = spec.sampling
    origin = Origin.read(spec.model_files)
    tokenizer = origin.tokenizer
    context = min(origin.config.context, backend.most_keys(spec.precision))
    model = origin.model().to(backend.device)
    model.cast_matrices(dtype_of(spec.precision))
    prompt = tokenizer.encode(flags.prompt).tolist() or [tokenizer.end]
    if len(prompt) > context:
        emit("warning", text=f"The prompt has {len(prompt):,} tokens, and the model reads only the last {context:,}.")
    elif len(prompt) + flags.max_new_tokens > context + 1:
        emit("warning", text=f"The model sees {context:,} tokens at most; past that, it forgets the beginning.")

    sampler = Sampler(flags.temperature, flags.top_k, flags.top_p)
    for first in range(0, flags.samples, flags.batch_size):
        numbers = range(first, min(first + flags.batch_size, flags.samples))
        streams = [random.Random(f"{flags.seed} {number}") for number in numbers]
        # A token may end inside a character.
        decoders = {row: codecs.getincrementaldecoder("utf-8")("replace") for row in range(len(numbers))}
        with backend.autocast(spec.precision):
            length = min(context, len(prompt) + flags.max_new_tokens)
            steps = fastest_decoder(model, len(numbers), length, backend, spec.graph)
            for tokens in continuations(steps, prompt, sampler, streams, flags.max_new_tokens, tokenizer.end, context):
                for row in list(decoders):
                    if row in tokens:
                        text = decoders[row].decode(tokenizer.piece(tokens[row]))
                    else:
                        text = decoders.pop(row).decode(b"", True)
                    emit("text", sample=numbers[row], text=text, is_over=row not in tokens)
                if STOP.is_set():
                    return
        for row, decoder in decoders.items():
            emit("text", sample=numbers[row], text=decoder.decode(b"", True), is_over=True)
    emit("finished")
