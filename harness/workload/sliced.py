"""The model's forward pass for a few tokens on a CPU, where the work is reading the weights.

MKL gives a product of few rows hardly any threads, so each thread gets a slice of the matrix. Every product also
empties the processor's caches, which makes each call between two of them slow, so buffers and views are made once.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from .model import GPT2, attend

FEW_ROWS = 16  # beyond this, a plain product is as fast

Step = Callable[[Tensor], Tensor]


def lay_out(model: GPT2) -> None:
    """A matrix is read fastest along its longer side. The head multiplies by the table's transpose."""
    for name, weight in model.named_parameters():
        if name == "wte.weight" or (name.startswith("h.") and weight.dim() == 2 and len(weight) > weight.size(1)):
            weight.data = weight.data.T.contiguous().T


def product(matrix: Tensor, bias: Tensor, rows: int) -> tuple[Step, Tensor]:
    """What puts `x @ matrix + bias` in a buffer and returns it, and that buffer."""
    (inputs, outputs), is_wide = matrix.shape, matrix.is_contiguous()
    count = max(n for n in range(1, torch.get_num_threads() + 1) if (inputs if is_wide else outputs) % n == 0)
    result = matrix.new_empty(rows, outputs)

    if is_wide:  # each thread takes some inputs; their shares and the bias are added up
        slices, terms = matrix.view(count, -1, outputs), bias.repeat(count + 1, rows, 1)
        shares = terms[:count]

        def by_inputs(x: Tensor) -> Tensor:
            x = x.reshape(count, 1, -1) if rows == 1 else x.reshape(rows, count, -1).transpose(0, 1)
            torch.bmm(x, slices, out=shares)
            return torch.sum(terms, 0, out=result)

        return by_inputs, result

    slices, biases = matrix.T.view(count, -1, inputs).transpose(1, 2), bias.view(count, 1, -1)
    in_result = result.view(rows, count, -1).transpose(0, 1)

    def by_outputs(x: Tensor) -> Tensor:
        torch.baddbmm(biases, x.expand(count, rows, inputs), slices, out=in_result)
        return result

    return by_outputs, result


class SlicedPass:
    """GPT2.next_logits for `batch` rows of `length` tokens. The `generation` and `batch` checks hold it to that."""

    @torch.inference_mode()
    def __init__(self, model: GPT2, cache: list[Tensor], batch: int, length: int) -> None:
        config, rows, table = model.config, batch * length, model.wte.weight.detach()
        self.words, self.places, self.length = table, model.wpe.weight.detach(), length

        def norm(layer: Any) -> tuple[Any, ...]:
            return (config.width,), layer.weight.detach(), layer.bias.detach(), config.epsilon

        def dense(layer: Any) -> tuple[Step, Tensor]:
            return product(layer.weight.detach(), layer.bias.detach(), rows)

        def steps(block: Any, own: Tensor) -> tuple[Any, ...]:
            c_attn, qkv = dense(block.attn.c_attn)
            qkv = qkv.view(batch, length, 3, config.heads, -1).permute(2, 0, 3, 1, 4)  # (3, B, H, T, D)
            attention = norm(block.ln_1), c_attn, qkv[0], qkv[1:], own, dense(block.attn.c_proj)[0]
            return *attention, norm(block.ln_2), dense(block.mlp.c_fc)[0], dense(block.mlp.c_proj)[0]

        self.layers = [steps(block, own) for block, own in zip(model.h, cache)]
        self.ln_f, self.head = norm(model.ln_f), product(table.T, table.new_zeros(len(table)), batch)[0]

    @torch.inference_mode()
    def __call__(self, tokens: Tensor, start: int) -> Tensor:
        length, end = self.length, start + self.length
        x = (F.embedding(tokens, self.words) + self.places[start:end]).flatten(0, 1)  # (B * T, C)
        for ln_1, c_attn, q, new, cache, attn_proj, ln_2, c_fc, mlp_proj in self.layers:
            c_attn(torch.layer_norm(x, *ln_1))
            cache.narrow(3, start, length).copy_(new)
            y = attend(q, *cache.narrow(3, 0, end).unbind())  # (B, H, T, D)
            x += attn_proj(y if length == 1 else y.transpose(1, 2))
            x += mlp_proj(F.gelu(c_fc(torch.layer_norm(x, *ln_2)), approximate="tanh"))
        return self.head(torch.layer_norm(x[length - 1 :: length], *self.ln_f))
