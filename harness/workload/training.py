"""One training step, shared by the check and the benchmark so that what is timed is what was verified."""

from __future__ import annotations

from typing import Any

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


class Trainer:
    def __init__(self, model: GPT2, backend: Backend, precision: str, compiled: bool = False) -> None:
        self.model, self.backend, self.precision = model, backend, precision
        self.fused = has_fused_adamw(backend.device)
        options: dict[str, Any] = {"fused": True} if self.fused else {}
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, weight_decay=0.01, **options)
        self.scaler = backend.grad_scaler() if precision == "fp16" else None
        self.loss = torch.compile(model.loss, dynamic=False) if compiled else model.loss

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
