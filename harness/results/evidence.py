"""Read the workload's events. They come out of a container, so each is validated."""

import json
import statistics
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter

from harness.domain.result import Benchmark, Check, Record

ROUNDS = TypeAdapter(Annotated[list[Annotated[float, Field(gt=0, allow_inf_nan=False)]], Field(min_length=2)])


class Facts(Record):
    loaded: dict[str, str] = {}
    libraries: list[str] = []
    device_name: str | None = None
    sample: str | None = None


@dataclass
class Evidence:
    checks: list[Check] = field(default_factory=list)
    benchmarks: list[Benchmark] = field(default_factory=list)
    facts: Facts = field(default_factory=Facts)
    running: str | None = None  # the check that started and never finished
    done: bool = False


def read_evidence(events: str) -> Evidence:
    evidence = Evidence()
    for line in events.splitlines():
        # A crash can cut a line short. Dropping one never helps a cell: the verdict needs each check to be there.
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            event = json.loads(line)
            match event["event"]:
                case "started":
                    if evidence.running:
                        evidence.checks.append(Check(name=evidence.running, outcome="failed", message="no outcome"))
                    evidence.running = str(event["name"])
                case "finished":
                    evidence.checks.append(Check.model_validate(event))
                    evidence.running = None
                case "facts":
                    evidence.facts = Facts.model_validate(evidence.facts.model_dump() | event)
                case "benchmark":
                    rounds = ROUNDS.validate_python(event["seconds"])
                    figures = {
                        "seconds": [rounds],
                        "tokens_per_second": event["tokens"] / statistics.median(rounds),
                        "spread": statistics.stdev(rounds) / statistics.mean(rounds),
                    }
                    evidence.benchmarks.append(Benchmark.model_validate(event | figures))
                case "done":
                    evidence.done = True
    return evidence
