"""One training step, shared by the check and the benchmark so that what is timed is what was verified."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor, nn

from .backends.base import Backend
from .model import GPT2


def has_fused_adamw(device: torch.device) -> bool:
    """Found by trying, since support depends on both the release and the device."""
    weight = nn.Parameter(torch.zeros(1, device=device))
    weight.grad = torch.zeros_like(weight)
    try:
        torch.optim.AdamW([weight], fused=True).step()
    except (TypeError, RuntimeError):
        return False
    return True


def compile_loss(model: GPT2) -> Callable[[Tensor, Tensor], Tensor]:
    """torch.compile can fall back to eager without a word, and that must not pass as compiled."""
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._dynamo.is_compiling
    traced = torch.compile(lambda *batch: (model.loss(*batch), is_compiling()), dynamic=False)

    def loss(tokens: Tensor, targets: Tensor) -> Tensor:
        value, was_compiled = traced(tokens, targets)
        if not was_compiled:
            raise RuntimeError("the cell asks for compile, but the step ran eagerly")
        return value

    return loss


class Trainer:
    def __init__(self, model: GPT2, backend: Backend, precision: str, compiled: bool = False) -> None:
        self.model, self.backend, self.precision = model, backend, precision
        self.fused = has_fused_adamw(backend.device)
        options: dict[str, Any] = {"fused": True} if self.fused else {}
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, weight_decay=0.01, **options)
        self.scaler = backend.grad_scaler() if precision == "fp16" else None
        self.loss = compile_loss(model) if compiled else model.loss

    def step(self, batch: Tensor, parts: int = 1) -> Tensor:
        """Forward, backward, clip and update on (B, T + 1) tokens, accumulated over `parts` equal slices."""
        losses = []
        for part in batch.chunk(parts):
            with self.backend.autocast(self.precision):
                loss = self.loss(part[:, :-1], part[:, 1:]) / parts
            (self.scaler.scale(loss) if self.scaler else loss).backward()
            losses.append(loss.detach())
        if self.scaler:
            self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        return torch.stack(losses).sum()
