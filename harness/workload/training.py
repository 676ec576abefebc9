"""The training step. The check, the benchmark and `train` share it, so what is used is what was verified."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any, Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .backends import Backend, is_out_of_memory
from .cpu_training import clip_gradients, cpu_loss
from .model import GPT2, LOSS_ROWS


def has_fused_adamw(device: torch.device) -> bool:
    """Try a fused step, since support depends on both the release and the device."""
    weight = nn.Parameter(torch.zeros(1, device=device))
    weight.grad = torch.zeros_like(weight)
    try:
        torch.optim.AdamW([weight], fused=True).step()
    except (TypeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


def compile_loss(model: GPT2) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the compiled loss. It raises if torch.compile silently fell back to eager, which must not pass."""
    import torch._dynamo

    torch._dynamo.reset()  # it stops compiling after 8 variants of one function, and each card adds its own
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._dynamo.is_compiling
    # In one piece: the compiler fuses the loss's passes over the logits, which gains more than chunks do.
    traced = torch.compile(lambda tokens, targets: (model.loss(tokens, targets, None), is_compiling()), dynamic=False)

    def loss(tokens: Tensor, targets: Tensor) -> Tensor:
        value, was_compiled = traced(tokens, targets)
        if not was_compiled:
            raise RuntimeError("the cell asks for compile, but the step ran eagerly")
        return value

    return loss


class Loss(nn.Module):
    """The model's loss as a module, since DDP sees only calls of a module's forward."""

    def __init__(self, model: GPT2, compiled: bool, in_fp32_on_cpu: bool) -> None:
        super().__init__()
        self.model = model
        self.compiled = compile_loss(model) if compiled else None
        self.in_fp32_on_cpu = in_fp32_on_cpu

    def forward(self, batch: Tensor, rows: int, scale: Tensor | float) -> Tensor:
        tokens = batch[:, :-1]
        targets = batch[:, 1:]
        if self.compiled:
            return self.compiled(tokens, targets)
        if self.in_fp32_on_cpu and tokens.numel() <= rows:
            return cpu_loss(self.model, tokens, targets)
        return self.model.loss(tokens, targets, rows, scale)


class Trainer:
    gradient_norm: Tensor  # of the last update, before clipping
    clip = 1.0
    loss_rows = LOSS_ROWS

    def __init__(
        self,
        model: GPT2,
        backend: Backend,
        precision: str,
        compiled: bool = False,
        distributed: bool = False,
        groups: list[dict[str, Any]] | None = None,
    ) -> None:
        self.model = model
        self.backend = backend
        self.precision = precision
        self.compiled = compiled
        self.unguarded_bytes = backend.unguarded_memory_bytes()
        self.fused = has_fused_adamw(backend.device)
        in_fp32 = precision == "fp32" and model.wte.weight.dtype == torch.float32  # the references are in float64
        self.in_fp32_on_cpu = in_fp32 and backend.device_type == "cpu"
        self.loss: nn.Module = Loss(model, compiled, self.in_fp32_on_cpu)
        if distributed:
            self.loss = DistributedDataParallel(self.loss, gradient_as_bucket_view=True)
        options: dict[str, Any] = {"fused": True} if self.fused else {}
        self.optimizer = torch.optim.AdamW(groups or model.parameters(), lr=2e-5, weight_decay=0.01, **options)
        self.scaler = self.backend.grad_scaler() if self.precision == "fp16" else None

    def most_bytes(self, rows: int, length: int) -> int:
        """Return an upper estimate of the memory that steps take with passes of this shape, all as if in fp32."""
        config = self.model.config
        tokens = rows * length
        # The weights, their gradients, AdamW's two moments, and room for casts or for an update's temporaries.
        weights = 5 * sum(weight.numel() for weight in self.model.parameters())
        tables = 3 * self.model.wte.weight.numel()  # its padded copy, and the gradients of its two uses
        scores = config.heads * length  # which attention keeps unless it is fused
        kept = config.layers * (10 * config.width + 2 * (config.inner or 4 * config.width) + scores) + 3 * scores
        logits = 4 * config.vocabulary * (tokens if self.compiled else min(tokens, self.loss_rows))
        return 4 * (weights + tables + tokens * kept + logits)

    def backward(self, batch: Tensor, parts: int = 1) -> Tensor:
        """Return the loss of (B, T + 1) tokens, and leave its gradients, accumulated over `parts` equal slices."""
        rows = math.ceil(len(batch) / parts)
        if self.unguarded_bytes and (need := self.most_bytes(rows, batch.size(1) - 1)) > self.unguarded_bytes:
            raise RuntimeError(f"the card would run out of memory: this step may take {need / 1e9:.2g} GB")
        losses = []
        ddp = self.loss if isinstance(self.loss, DistributedDataParallel) else None
        scale = self.scaler.scale(batch.new_ones((), dtype=torch.float32)) if self.scaler else 1.0
        for number, part in enumerate(batch.chunk(parts), 1):
            # DDP sums the gradients over the cards only with the last part.
            with ddp.no_sync() if ddp and number != parts else nullcontext():
                with self.backend.autocast(self.precision):
                    loss = self.loss(part, self.loss_rows, scale / parts) / parts
                (self.scaler.scale(loss) if self.scaler else loss).backward()
            losses.append(loss.detach())
        if self.scaler:
            self.scaler.unscale_(self.optimizer)
        return torch.stack(losses).sum()

    def update(self) -> None:
        """Clip and apply the gradients. In fp16, ones that overflowed only lower the loss scale."""
        if self.in_fp32_on_cpu:
            self.gradient_norm = clip_gradients(self.model, self.clip)
        else:
            self.gradient_norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)

    def step(self, batch: Tensor, parts: int = 1) -> Tensor:
        loss = self.backward(batch, parts)
        self.update()
        return loss
