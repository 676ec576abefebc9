"""The table as data. These models are table.json and its schema, and every overview is drawn from them alone."""

from collections.abc import Callable
from typing import Literal

from pydantic import AwareDatetime, ConfigDict, Field

from harness.domain.result import Record, Status

Evidence = Literal["measured", "built", "predicted", "unknown"]
Standing = Status | Literal["disagree"]


class Published(Record):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class Speed(Published):
    """Two speeds compare only if their results' profile and weights, and the shapes here, are equal."""

    name: str = Field(description="train, generate or generate-batch")
    tokens_per_second: float
    spread: float = Field(description="The timed rounds' standard deviation over their mean")
    batch_size: int
    sequence_length: int
    prompt_length: int | None
    cards: int
    dtype: str
    share_of_limit: float | None = Field(description="Of what the device's own measured rates allow")
    peak_memory_bytes: int | None
    scaling_efficiency: float | None = Field(description="Over the sum of the cards' own speeds")
    tokens_per_second_per_price: float | None = Field(description="Over the price of all the cell's cards")
    disturbed: bool = Field(description="Something else was seen to use the device")


class Outcome(Published):
    """One host's newest evidence with one driver and profile."""

    status: Status
    evidence: Evidence
    time: AwareDatetime
    host: str = Field(description="An anonymous id")
    runner: str | None
    device_name: str | None = Field(description="As torch reported it")
    driver: str | None
    profile: str | None
    weights: str | None
    workload: str | None = Field(description="The versions of what was timed and checked; in old results, a hash")
    loaded: dict[str, str]
    price: float | None
    workaround: str | None
    note: str | None
    remarks: list[str] = Field(description="What qualifies the status, in words that may change")
    cause: str | None
    fix: str | None
    speeds: list[Speed]
    matrix: str | None = Field(description="A matrix.yaml for this stack, where flags cannot say it all")
    commands: dict[str, str] = Field(description="Shell lines that get a sound stack: run, pull, image or install")


class Entry(Published):
    """A cell: a stack on a device."""

    id: str
    status: Standing = Field(description="disagree: the results of its hosts or drivers differ")
    evidence: Evidence
    device: str
    vendor: str
    count: int
    declared_driver: str | None
    mode: str | None
    name: str | None
    declared: dict[str, str]
    page: str = Field(description="Relative to this file")
    badge: str
    results: list[Outcome] = Field(min_length=1, description="The one that the table shows comes first")

    @property
    def word(self) -> str:
        if self.status != "disagree":
            return self.status
        return "hosts disagree" if len({result.host for result in self.results}) > 1 else "drivers disagree"


class Table(Published):
    """The table.json of a gpumatrix report. Later releases may add keys."""

    model_config = ConfigDict(title="gpumatrix table")

    format: Literal[1] = 1
    cells: list[Entry]


# An entry's text in a file, made only if the entry or the other facts have changed: (entry, kind, facts, make).
Recall = Callable[[Entry, str, object, Callable[[], str]], str]


def afresh(_entry: Entry, _kind: str, _facts: object, make: Callable[[], str]) -> str:
    return make()
