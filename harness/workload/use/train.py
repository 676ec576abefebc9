"""`train`: from the order to a run that is ready to step."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends.base import is_out_of_memory
from ..model import GPT2
from ..training import Trainer
from .corpus import Corpus, token_type, tokenize
from .fitting import flags_for, largest
from .folder import Folder
from .loop import Loop
from .order import Order, Refusal, tell
from .plan import Plan
from .pretrained import Origin
from .team import Team

TINY_CONTEXT = 256  # unless --sequence-length gives it another


def train(order: Order, team: Team) -> None:
    asked, folder, tokens = order.training, Folder(Path(order.paths["save_to"])), Path(order.paths["tokens"])
    origin, saved, on_cpu = Origin.read(order.model_files), folder.saved_state(), team.backend.device_type == "cpu"
    if not tokens.exists() and not tokenize(Path(order.paths["text"]), tokens, origin.tokenizer):
        return tell("finished", ending="interrupted", step=saved["step"] if saved else 0)

    context = origin.config.context if order.model else TINY_CONTEXT
    plan = Plan(**saved["plan"]) if saved else Plan.default(asked, team.size, on_cpu, context, order.is_pretrained)
    per_pass = asked.batch_size or plan.rows // (asked.accumulation or 1)
    if per_pass % team.size:
        cause = f"A batch of {per_pass} cannot be shared equally among {team.size} cards."
        raise Refusal("input", cause, f"Give a --batch-size that is a multiple of {team.size}.")
    if not order.model:
        origin = Origin.read({}, saved["context"] if saved else plan.length)
    corpus = Corpus(tokens, token_type(origin.tokenizer), plan.length, asked.held_out, asked.seed)
    plan.over(corpus, asked, bool(saved))  # a short text is refused before the slower steps

    team.gather()
    if not on_cpu:  # the system pages out or kills, so trying would tell nothing
        per_pass, length = _fitted(order, team, origin, plan, per_pass, may_shorten=not saved)
        plan, corpus = replace(plan, length=length), replace(corpus, length=length)
    plan = plan.over(corpus, asked, bool(saved))
    try:
        model = origin.model(asked.seed).to(team.backend.device)
        groups = _groups(model, asked.weight_decay)
        trainer = Trainer(model, team.backend, order.precision, order.compile, team.size > 1, groups)
        trainer.clip = asked.clip or math.inf
        Loop(order, team, origin, folder, corpus, plan, trainer, plan.rows // per_pass).run(saved)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        smaller = [rows for rows in range(team.size, per_pass, team.size) if plan.rows % rows == 0]
        fix = flags_for(plan.rows, smaller[-1]) if smaller else f"--sequence-length {plan.length // 2} and a new folder"
        raise Refusal("input", "Memory ran out.", f"Stop other work on the device, or use {fix}.") from error


def _fitted(order: Order, team: Team, origin: Origin, plan: Plan, per_pass: int, may_shorten: bool) -> tuple[int, int]:
    """What the user left open is cut to fit. What they set is not: they are told the flags that do fit."""
    asked = order.training
    if team.leads:
        tell("doing", text="finding the batch that fits the card")
    each, length = largest(origin.config, team, order.precision, per_pass // team.size, plan.length)
    is_shorter = length < plan.length
    if (asked.batch_size and each * team.size < per_pass) or (
        is_shorter and (asked.sequence_length or not may_shorten)
    ):
        cause = f"The card ran out of memory with {per_pass // team.size} sequences of {plan.length} tokens at a time."
        flags = flags_for(plan.rows, each * team.size, length if is_shorter else None)
        raise Refusal("input", cause, f"These flags fit: {flags}.")
    return each * team.size, length


def _groups(model: GPT2, weight_decay: float) -> list[dict[str, Any]]:
    """Biases and gains do not decay."""
    return [
        {"params": [weight for weight in model.parameters() if weight.dim() > 1], "weight_decay": weight_decay},
        {"params": [weight for weight in model.parameters() if weight.dim() == 1], "weight_decay": 0.0},
    ]
