"""The steps of a run, and what happens between them."""

from __future__ import annotations

import math
import random
import time
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..decoding import Decoder
from ..training import Trainer
from . import hints
from .corpus import Corpus
from .folder import Folder
from .order import STOP, Order, Refusal, tell
from .plan import Plan
from .pretrained import Origin
from .sampling import Sampler, continuations
from .team import Team
from .written import WEIGHTS, left_alone, refusal

SAVE_SECONDS = 600  # without --save-every
SAMPLE_TOKENS = 60


@dataclass
class Loop:
    order: Order
    team: Team
    origin: Origin
    folder: Folder
    corpus: Corpus
    plan: Plan
    trainer: Trainer
    passes: int
    step: int = 0
    saved_step: int | None = None
    held_out: list[dict[str, Any]] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)
    companions: dict[str, bytes] = field(default_factory=dict)  # the files beside the weights
    writes: bool = True

    def run(self, saved: dict[str, Any] | None) -> None:
        if saved:
            self.folder.restore(self.trainer, saved)
            self.step = self.saved_step = saved["step"]
        was_done = self.step >= (self.plan.steps or math.inf)
        if self.team.leads:
            self._claim(was_done)
            self._begin(saved["plan"] if saved and was_done else asdict(self.plan))
        asked, ending = self.order.training, "finished"
        started = last_saved = time.monotonic()
        while ending == "finished" and self.step < (self.plan.steps or math.inf):
            is_late = time.monotonic() - started >= 60 * (asked.max_minutes or math.inf)
            # Summed, so that all cards stop after the same step.
            stops, late = self.team.summed(STOP.is_set(), is_late)
            if stops or late:
                ending = "interrupted" if stops else "out of time"
                continue
            row = self._step()
            is_due = self._every(asked.save_every) if asked.save_every else time.monotonic() - last_saved > SAVE_SECONDS
            if self.team.leads:
                self._between(row, is_due)
            last_saved = time.monotonic() if is_due else last_saved
        if self.team.leads:
            self._end(ending)

    def _step(self) -> dict[str, Any]:
        plan, team, start = self.plan, self.team, time.perf_counter()
        rate, position = plan.rate_at(self.step + 1), self.step * plan.rows
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = rate
        batch = self.corpus.training(range(position + team.backend.index, position + plan.rows, team.size))
        own = self.trainer.step(batch.to(team.backend.device), self.passes)
        loss, norm = team.summed(float(own) / team.size, float(self.trainer.gradient_norm) / team.size)
        self.step += 1
        # In fp16 an overflow only skips the update and lowers the loss scale.
        self._require_finite(loss, 0 if self.trainer.scaler else norm)
        return {
            "step": self.step,
            "epoch": round(self.step * plan.rows / self.corpus.sequences, 4),
            "loss": loss,
            "learning_rate": rate,
            "gradient_norm": norm if math.isfinite(norm) else None,
            "tokens": plan.rows * plan.length,
            "seconds": (seconds := time.perf_counter() - start),
            "tokens_per_second": plan.rows * plan.length / seconds,
        }

    def _require_finite(self, *values: float) -> None:
        if not all(map(math.isfinite, values)):
            kept = f"The checkpoint of step {self.saved_step} is kept." if self.saved_step else "Nothing was saved."
            fix = "Lower --learning-rate" + ", or use --precision fp32" * (self.order.precision != "fp32")
            fix += ", with another --save-to. To go on from here, give this folder as --model" * bool(self.saved_step)
            raise Refusal("stack", f"The loss became NaN or infinite at step {self.step}. {kept}", f"{fix}.")

    def _every(self, interval: int | None) -> bool:
        return self.step % interval == 0 if interval else False

    def _between(self, row: dict[str, Any], save: bool) -> None:
        asked, usual = self.order.training, min(max((self.plan.steps or 1000) // 10, 10), 500)
        self._report(row, evaluate=self._every(asked.evaluate_every or usual) or self.step == self.plan.steps)
        if self._every(asked.generate_every):
            self._sample()
        if save:
            self._save()

    def _report(self, row: dict[str, Any], evaluate: bool) -> None:
        if evaluate and self.corpus.held_out:
            tell("doing", text="measuring the held-out loss")
            row["held_out_loss"] = self._loss_on(self.corpus.held_out_sequences())
            self.held_out.append(row)
        self.folder.add_metrics(row)
        tell("metrics", **row)

    def _loss_on(self, sequences: Tensor) -> float:
        backend, total = self.team.backend, 0.0
        with torch.no_grad(), backend.autocast(self.order.precision):
            for part in sequences.to(backend.device).split(self.plan.rows // self.passes // self.team.size):
                total += float(self.trainer.model.loss(part[:, :-1], part[:, 1:])) * len(part)
        self._require_finite(total)
        return total / len(sequences)

    def _sample(self) -> None:
        tokenizer, streams = self.origin.tokenizer, [random.Random(f"{self.corpus.seed} {self.step}")]
        prompt = self.corpus.training(range(1))[0, :8].tolist()
        decoder = Decoder(self.trainer.model, 1, len(prompt) + SAMPLE_TOKENS)
        steps = continuations(decoder, prompt, Sampler(), streams, SAMPLE_TOKENS, tokenizer.end)
        tell("sample", step=self.step, text=tokenizer.decode([*prompt, *(tokens[0] for tokens in steps)]))

    def _save(self) -> None:
        if self.step in (0, self.saved_step):
            return
        # The loss of a step is from before its update, so it does not show that the new weights are good.
        self._loss_on(self.corpus.training(range(1)))
        self._require_finite(*(float(weight.detach().abs().max()) for weight in self.trainer.model.parameters()))
        tell("doing", text="saving")
        state = {"step": self.step, "plan": asdict(self.plan)}
        self.folder.save(self.trainer, {**state, "context": self.origin.config.context})
        self.saved_step = self.step
        self._export()

    def _export(self) -> None:
        self.folder.complete(self.companions)
        self.folder.export(self.trainer)
        self._write_record(self.step)

    def _claim(self, was_done: bool) -> None:
        """Refuse before the first step if a save would replace the user's work."""
        folder, written = self.folder, self.folder.written
        self.companions = self.origin.folder_files()
        if self.step and not written.has_digests:
            folder.adopt(self.trainer)
        self.writes = not was_done or self._lacks_its_model()
        changed, unlike = written.changed(), folder.unlike(self.companions)
        # Those of a run that never saved may be another model's.
        if in_the_way := (changed if self.writes else []) + ([] if self.step else unlike):
            raise refusal(*in_the_way)
        if changed or unlike:
            tell("warning", text=left_alone(*changed, *unlike))

    def _begin(self, recorded_plan: dict[str, Any]) -> None:
        given, plan = self.order.record, self.plan
        last_kept = self.step or -1  # a new run measures step 0 again
        self.held_out = self.folder.held_out_up_to(last_kept)
        made_by = [leg for leg in given["made_by"][:-1] if leg["from_step"] < self.step]
        made_by += [{**given["made_by"][-1], "from_step": self.step}] * (self.step < (plan.steps or math.inf))
        self.record = {
            **given,
            "made_by": made_by,
            "plan": recorded_plan,
            "warnings": hints.before(plan, self.order.is_pretrained),
        }
        if self.writes:
            self._write_record(self.folder.written.record.get("step", 0) if self.step else 0)
            self.folder.drop_metrics_after(last_kept)
        facts = {"tokens": self.corpus.tokens, "sequences": self.corpus.sequences, "held_out": self.corpus.held_out}
        tell("started", step=self.step, passes=self.passes, **facts, **asdict(plan))
        for text in self.record["warnings"]:
            tell("warning", text=text)
        if not self.step and self.corpus.held_out:
            self._report({"step": 0}, evaluate=True)

    def _end(self, ending: str) -> None:
        if self.step and self.step == self.saved_step:
            self._mend()
        self._save()
        if ending == "out of time" and self.step and self.held_out and self.held_out[-1]["step"] != self.step:
            self._report({"step": self.step}, evaluate=True)
        warnings = hints.about(self.held_out) + (
            [] if self.order.is_pretrained else hints.from_scratch(self.plan, self.step)
        )
        self.record["warnings"] += warnings
        if self.writes:
            self._write_record(self.saved_step or 0)
        for text in warnings if self.step else ():
            tell("warning", text=text)
        tell("finished", ending=ending, step=self.step)

    def _mend(self) -> None:
        """Bring back what is missing beside the checkpoint, or is behind it."""
        self.folder.complete(self.companions)
        if self._lacks_its_model():
            self._export()

    def _lacks_its_model(self) -> bool:
        """As after a kill between the checkpoint and the model."""
        return self.folder.written.record.get("step") != self.step or not self.folder.written.has(WEIGHTS)

    def _write_record(self, step: int) -> None:
        """With the step of the model in the folder."""
        self.folder.written.set_record({**self.record, "step": step})
