"""The folder that a run saves to. The checkpoint is one file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..training import Trainer
from .order import Refusal
from .written import CHECKPOINT, WEIGHTS, Written, refusal

METRICS = "metrics.jsonl"
FORMAT = 1
STEP_ROW = {"step", "epoch", "loss", "learning_rate", "gradient_norm", "tokens", "seconds", "tokens_per_second"}
# A loader would take these for the model's own, whoever put them there.
TOKENIZER = ("tokenizer.json", "added_tokens.json", "special_tokens_map.json", "vocab.json", "merges.txt")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.written = path, Written(path)

    def saved_state(self) -> dict[str, Any] | None:
        """The step and the plan, which give the position in the data, if there is a checkpoint."""
        if not (self.path / CHECKPOINT).exists():
            return None
        try:
            with safe_open(str(self.path / CHECKPOINT), "pt") as file:
                state: dict[str, Any] = json.loads(file.metadata()["state"])
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            fix = "To go on from the model beside it, give this folder as --model and another as --save-to."
            raise Refusal("input", f"{CHECKPOINT} is damaged: {error}.", fix) from error
        if state["format"] > FORMAT:
            raise Refusal("input", f"{CHECKPOINT} is from a newer gpumatrix.", "Upgrade to resume it.")
        return state

    def adopt(self, trainer: Trainer) -> None:
        """Where the record has no digests, the model is ours if it has the weights of the checkpoint, as restored."""
        self.written.adopt(CHECKPOINT)
        with suppress(OSError, SafetensorError):
            found, ours = load_file(str(self.path / WEIGHTS)), _exported(trainer)
            is_same = (found[key].dtype == one.dtype and found[key].equal(one.cpu()) for key, one in ours.items())
            if found.keys() == ours.keys() and all(is_same):
                self.written.adopt(WEIGHTS)

    def unlike(self, companions: Mapping[str, bytes]) -> list[str]:
        """The files beside the weights that are not as this run would write them."""
        there = [self.path / name for name in sorted({*companions, *TOKENIZER}) if self.written.has(name)]
        return [path.name for path in there if not path.is_file() or path.read_bytes() != companions.get(path.name)]

    def complete(self, companions: Mapping[str, bytes]) -> None:
        """They never change in a run, so one that is there stays."""
        for name, content in companions.items():
            if not self.written.has(name):
                self.written.put(name, content)

    def save(self, trainer: Trainer, state: dict[str, Any]) -> None:
        tensors = {"random": torch.get_rng_state()}
        for name, weight in trainer.model.named_parameters():
            tensors[f"model/{name}"] = weight
            tensors.update({f"{kind}/{name}": value for kind, value in trainer.optimizer.state.get(weight, {}).items()})
        state = {**state, "format": FORMAT, "scaler": trainer.scaler.state_dict() if trainer.scaler else None}
        self._save_tensors(CHECKPOINT, tensors, state=json.dumps(state))

    def export(self, trainer: Trainer) -> None:
        self._save_tensors(WEIGHTS, _exported(trainer), format="pt")

    def _save_tensors(self, name: str, tensors: dict[str, Tensor], **metadata: str) -> None:
        on_cpu = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        try:
            self.written.replace(name, lambda part: save_file(on_cpu, str(part), metadata))
        except SafetensorError as error:
            raise OSError(f"Cannot write {name}: {error}") from error

    def restore(self, trainer: Trainer, state: dict[str, Any]) -> None:
        optimizer, names = trainer.optimizer, {weight: name for name, weight in trainer.model.named_parameters()}
        moments: dict[int, dict[str, Tensor]] = {}
        with safe_open(str(self.path / CHECKPOINT), "pt") as file, torch.no_grad():
            stored = set(file.keys())
            for place, weight in enumerate(weight for group in optimizer.param_groups for weight in group["params"]):
                weight.copy_(file.get_tensor(f"model/{names[weight]}"))
                keys = {kind: f"{kind}/{names[weight]}" for kind in ("step", "exp_avg", "exp_avg_sq")}
                if keys["step"] in stored:  # in fp16, every step so far may have overflowed
                    moments[place] = {kind: file.get_tensor(key).clone() for kind, key in keys.items()}
            with suppress(RuntimeError):  # another release of torch may keep it otherwise
                torch.set_rng_state(file.get_tensor("random").clone())
        optimizer.load_state_dict({"state": moments, "param_groups": optimizer.state_dict()["param_groups"]})
        if trainer.scaler and state["scaler"]:
            trainer.scaler.load_state_dict(state["scaler"])

    def held_out_up_to(self, step: int) -> list[dict[str, Any]]:
        rows = filter(None, map(_our_row, self._metrics()))
        return [row for row in rows if "held_out_loss" in row and row["step"] <= step]

    def drop_metrics_after(self, step: int) -> None:
        """Those steps will be made again. Each line that is not ours stays."""
        lines = self._metrics()
        kept = [line for line in lines if not (row := _our_row(line)) or row["step"] <= step]
        if kept and not kept[-1].endswith(b"\n"):
            last = kept.pop()
            is_cut_short = b'{"step": '.startswith(last[:9]) and b"}" not in last  # by a kill
            kept += [] if is_cut_short else [last + b"\n"]
        if kept != lines:
            self.written.put(METRICS, b"".join(kept))

    def _metrics(self) -> list[bytes]:
        file = self.path / METRICS
        if file.is_symlink():
            raise refusal(METRICS)
        return file.read_bytes().splitlines(keepends=True) if file.exists() else []

    def add_metrics(self, row: dict[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


def _exported(trainer: Trainer) -> dict[str, Tensor]:
    return {f"transformer.{name}": weight for name, weight in trainer.model.state_dict().items()}


def _our_row(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, AttributeError):
        row: dict[str, Any] = json.loads(line)
        has_our_keys = row.keys() in (STEP_ROW, {*STEP_ROW, "held_out_loss"}, {"step", "held_out_loss"})
        if has_our_keys and all(isinstance(row.get(key, 0), (int, float)) for key in ("step", "held_out_loss")):
            return row
    return None
