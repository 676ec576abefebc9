"""The folder that a training run saves to: its checkpoint, model, metrics and record."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..training import Trainer
from . import Refusal

CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "model.safetensors"
RECORD = "gpumatrix.json"
METRICS = "metrics.jsonl"
FORMAT = 1
STEP_ROW = {"step", "epoch", "loss", "learning_rate", "gradient_norm", "tokens", "seconds", "tokens_per_second"}
# A loader would take these for the model's own, whoever put them there.
TOKENIZER = ("tokenizer.json", "added_tokens.json", "special_tokens_map.json", "vocab.json", "merges.txt")
STAGING = ".gpumatrix.partial"
# The record's digest covers these. Keys that the user adds are carried along.
FIELDS = ("format", "model", "from_scratch", "files", "run", "made_by", "plan", "warnings", "step")


def describe_changed(*names: str) -> str:
    if len(names) == 1:
        return f"{names[0]} is not as this run wrote it, so it was left as it is."
    return f"{', '.join(names)} are not as this run wrote them, so they were left as they are."


def changed_files_error(*names: str) -> Refusal:
    if {CHECKPOINT, RECORD} & set(names):  # resuming needs them
        fix = "Undo the change, or give this folder as --model and another as --save-to."
    else:
        fix = f"Move {'it' if len(names) == 1 else 'them'} out of the folder and run this again"
        fix += ", or give another --save-to"
        fix += " and this folder as --model." if WEIGHTS in names else "."
    return Refusal("input", f"In --save-to, {describe_changed(*names)}", fix)


class OwnedFiles:
    """Writes files so that each appears whole or not at all, and replaces only what this run left there.

    The record holds the digests, under "written". Each is recorded before its file is put in place, so a kill leaves no
    file of ours unknown.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = self._read_record()  # as we last read or wrote it
        self.has_digests = isinstance(self.record.get("written"), dict)
        self.digests = self.record["written"] if self.has_digests else {RECORD: [_record_digest(self.record)]}
        self._known: dict[str, tuple[object, str]] = {}  # by name: the state of the file, and its digest

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def changed(self) -> list[str]:
        return [name for name in (CHECKPOINT, WEIGHTS, RECORD) if not self._is_ours(name)]

    def adopt(self, name: str) -> None:
        self.digests[name] = [self._digest(self.path / name)]

    def put(self, name: str, content: bytes) -> None:
        """Write a file without checking whose it is. Use it for a new file, or one whose content is carried over."""
        with self._staged(name, lambda part: part.write_bytes(content)) as part:
            part.replace(self.path / name)

    def replace(self, name: str, fill: Callable[[Path], object]) -> None:
        """Replace one of our files with what `fill` writes, and refuse if the user has changed it."""
        with self._staged(name, fill) as part:
            self._require_ours(name)
            old = [self._digest(self.path / name)] if self.has(name) else []
            new = self._digest(part)
            self.digests[name] = [*old, new]
            self.set_record({key: self.record[key] for key in FIELDS})
            part.replace(self.path / name)
            self.digests[name] = [new]

    def set_record(self, ours: dict[str, Any]) -> None:
        self._require_ours(RECORD)
        self.digests[RECORD] = [_record_digest(ours)]
        self.record = {**self._read_record(), **ours, "written": self.digests}
        self.put(RECORD, json.dumps(self.record, indent=2).encode() + b"\n")

    def _read_record(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / RECORD).read_bytes())) if self.has(RECORD) else {}
        except (ValueError, TypeError) as error:
            raise changed_files_error(RECORD) from error

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            return not self.has(name)
        digest = _record_digest(self._read_record()) if name == RECORD else self._digest(path)
        return digest in self.digests.get(name, [])

    def _require_ours(self, name: str) -> None:
        if not self._is_ours(name):
            raise changed_files_error(name)

    def _digest(self, path: Path) -> str:
        """Return a file's digest. A checkpoint has gigabytes, so it is read again only if it was touched."""
        stat = path.stat()
        state = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if self._known.get(path.name, (None,))[0] != state:
            content = hashlib.sha256()
            with path.open("rb") as file:
                for block in iter(lambda: file.read(1 << 20), b""):
                    content.update(block)
            self._known[path.name] = state, content.hexdigest()[:16]
        return self._known[path.name][1]

    @contextmanager
    def _staged(self, name: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        staging = self.path / STAGING / name  # the record is written while another file waits
        shutil.rmtree(staging, ignore_errors=True)  # what a kill left
        staging.mkdir(parents=True)
        try:
            fill(staging / name)
            (staging / name).chmod(staging.stat().st_mode & 0o666)  # safetensors ignores the umask
            with (staging / name).open("r+b") as file:
                os.fsync(file.fileno())
            yield staging / name
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                staging.parent.rmdir()


def _record_digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([record.get(key) for key in FIELDS], sort_keys=True).encode()).hexdigest()[:16]


class Folder:
    """Saves and restores a run. The checkpoint is one file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.owned = OwnedFiles(path)

    def saved_state(self) -> dict[str, Any] | None:
        """Return the checkpoint's step and schedule, which give the position in the data, or None."""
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
        """Take over a folder whose record has no digests. Its model is ours if it has the checkpoint's weights."""
        self.owned.adopt(CHECKPOINT)
        with suppress(OSError, SafetensorError):
            found = load_file(str(self.path / WEIGHTS))
            ours = _exported(trainer)
            is_same = (found[key].dtype == one.dtype and found[key].equal(one.cpu()) for key, one in ours.items())
            if found.keys() == ours.keys() and all(is_same):
                self.owned.adopt(WEIGHTS)

    def differing(self, side_files: Mapping[str, bytes]) -> list[str]:
        """List the files beside the weights that are not as this run would write them."""
        there = [self.path / name for name in sorted({*side_files, *TOKENIZER}) if self.owned.has(name)]
        return [path.name for path in there if not path.is_file() or path.read_bytes() != side_files.get(path.name)]

    def add_missing(self, side_files: Mapping[str, bytes]) -> None:
        """Write the absent files beside the weights. They never change in a run, so one that is there stays."""
        for name, content in side_files.items():
            if not self.owned.has(name):
                self.owned.put(name, content)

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
            self.owned.replace(name, lambda part: save_file(on_cpu, str(part), metadata))
        except SafetensorError as error:
            raise OSError(f"Cannot write {name}: {error}") from error

    def restore(self, trainer: Trainer, state: dict[str, Any]) -> None:
        optimizer = trainer.optimizer
        names = {weight: name for name, weight in trainer.model.named_parameters()}
        moments: dict[int, dict[str, Tensor]] = {}
        with safe_open(str(self.path / CHECKPOINT), "pt") as file, torch.no_grad():
            stored = set(file.keys())
            for place, weight in enumerate(weight for group in optimizer.param_groups for weight in group["params"]):
                weight.copy_(file.get_tensor(f"model/{names[weight]}"))
                keys = {kind: f"{kind}/{names[weight]}" for kind in ("step", "exp_avg", "exp_avg_sq")}
                if keys["step"] in stored:  # in fp16, every step so far may have overflowed
                    moments[place] = {kind: file.get_tensor(key).clone() for kind, key in keys.items()}
                    if trainer.fused:  # it wants the count on the card, and torch 2.0 does not move it
                        moments[place]["step"] = moments[place]["step"].to(weight.device)
            with suppress(RuntimeError):  # another release of torch may keep it otherwise
                torch.set_rng_state(file.get_tensor("random").clone())
        optimizer.load_state_dict({"state": moments, "param_groups": optimizer.state_dict()["param_groups"]})
        if trainer.scaler and state["scaler"]:
            trainer.scaler.load_state_dict(state["scaler"])

    def held_out_up_to(self, step: int) -> list[dict[str, Any]]:
        rows = filter(None, map(_our_row, self._metrics()))
        return [row for row in rows if "held_out_loss" in row and row["step"] <= step]

    def drop_metrics_after(self, step: int) -> None:
        """Drop our rows after this step, since those steps will be made again. Lines that are not ours stay."""
        lines = self._metrics()
        kept = [line for line in lines if not (row := _our_row(line)) or row["step"] <= step]
        if kept and not kept[-1].endswith(b"\n"):
            last = kept.pop()
            is_cut_short = b'{"step": '.startswith(last[:9]) and b"}" not in last  # by a kill
            if not is_cut_short:
                kept.append(last + b"\n")
        if kept != lines:
            self.owned.put(METRICS, b"".join(kept))

    def _metrics(self) -> list[bytes]:
        file = self.path / METRICS
        if file.is_symlink():
            raise changed_files_error(METRICS)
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
