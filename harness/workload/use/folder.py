"""The folder that a run saves to. Each file appears whole or not at all, and the checkpoint is one file."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..training import Trainer
from .order import Refusal

CHECKPOINT, RECORD, METRICS = "checkpoint.safetensors", "gpumatrix.json", "metrics.jsonl"
FORMAT = 1


@dataclass(frozen=True)
class Folder:
    path: Path

    def write(self, name: str, content: bytes) -> None:
        self._replace(name, lambda part: part.write_bytes(content))

    def _replace(self, name: str, fill: Callable[[Path], object]) -> None:
        staging = self.path / ".partial"
        shutil.rmtree(staging, ignore_errors=True)  # what a kill left
        staging.mkdir()
        try:
            fill(staging / name)
            (staging / name).chmod(staging.stat().st_mode & 0o666)  # safetensors ignores the umask
            with (staging / name).open("r+b") as file:
                os.fsync(file.fileno())
            (staging / name).replace(self.path / name)
        except SafetensorError as error:
            raise OSError(f"Cannot write {name}: {error}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)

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

    def save(self, trainer: Trainer, state: dict[str, Any]) -> None:
        tensors = {"random": torch.get_rng_state()}
        for name, weight in trainer.model.named_parameters():
            tensors[f"model/{name}"] = weight
            tensors.update({f"{kind}/{name}": value for kind, value in trainer.optimizer.state.get(weight, {}).items()})
        state = {**state, "format": FORMAT, "scaler": trainer.scaler.state_dict() if trainer.scaler else None}
        self._save_tensors(CHECKPOINT, tensors, state=json.dumps(state))
        self.export(trainer)

    def export(self, trainer: Trainer) -> None:
        weights = {f"transformer.{name}": weight for name, weight in trainer.model.state_dict().items()}
        self._save_tensors("model.safetensors", weights, format="pt")

    def _save_tensors(self, name: str, tensors: dict[str, Tensor], **metadata: str) -> None:
        on_cpu = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        self._replace(name, lambda part: save_file(on_cpu, str(part), metadata))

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

    def metrics_up_to(self, step: int) -> list[dict[str, Any]]:
        """Drops the rows after the checkpoint, whose steps will be made again."""
        rows, file = [], self.path / METRICS
        for line in file.read_bytes().splitlines() if file.exists() and step else ():
            with suppress(ValueError, KeyError, TypeError):  # cut short by a kill
                rows += [row] if (row := json.loads(line))["step"] <= step else []
        self.write(METRICS, "".join(json.dumps(row) + "\n" for row in rows).encode())
        return rows

    def add_metrics(self, row: dict[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
