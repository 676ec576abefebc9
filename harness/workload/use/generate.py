"""`generate`: samples, told piece by piece."""

from __future__ import annotations

import codecs
import random

from ..backends.base import DTYPES, Backend, is_out_of_memory
from ..decoding import fastest_decoder
from .order import STOP, Order, Refusal, tell
from .pretrained import Origin
from .sampling import Sampler, continuations


def generate(order: Order, backend: Backend) -> None:
    try:
        _generate(order, backend)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise Refusal("input", "Memory ran out.", "Lower --batch-size, or use a smaller --model.") from error


def _generate(order: Order, backend: Backend) -> None:
    asked, origin = order.sampling, Origin.read(order.model_files)
    tokenizer, context = origin.tokenizer, origin.config.context
    model = origin.model().to(backend.device)
    model.cast_matrices(DTYPES[order.precision])
    prompt = tokenizer.encode(asked.prompt).tolist() or [tokenizer.end]
    if len(prompt) > context:
        tell("warning", text=f"The prompt has {len(prompt):,} tokens, and the model reads only the last {context:,}.")
    elif len(prompt) + asked.max_new_tokens > context + 1:
        tell("warning", text=f"The model sees {context:,} tokens at most; past that, it forgets the beginning.")

    sampler = Sampler(asked.temperature, asked.top_k, asked.top_p)
    for first in range(0, asked.samples, asked.batch_size):
        numbers = range(first, min(first + asked.batch_size, asked.samples))
        streams = [random.Random(f"{asked.seed} {number}") for number in numbers]
        # A token may end inside a character.
        decoders = {row: codecs.getincrementaldecoder("utf-8")("replace") for row in range(len(numbers))}
        with backend.autocast(order.precision):
            length = min(context, len(prompt) + asked.max_new_tokens)
            steps = fastest_decoder(model, len(numbers), length, backend, order.graph)
            for tokens in continuations(steps, prompt, sampler, streams, asked.max_new_tokens, tokenizer.end):
                for row in list(decoders):
                    is_over = row not in tokens
                    text = (
                        decoders.pop(row).decode(b"", True)
                        if is_over
                        else decoders[row].decode(tokenizer.piece(tokens[row]))
                    )
                    tell("text", sample=numbers[row], text=text, is_over=is_over)
                if STOP.is_set():
                    return
        for row, decoder in decoders.items():
            tell("text", sample=numbers[row], text=decoder.decode(b"", True), is_over=True)
    tell("finished")
