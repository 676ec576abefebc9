"""What `workload.use` tells the host. It comes out of a container, so each line is validated."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from harness.domain.result import Record

Step = Annotated[int, Field(ge=0, le=1 << 53)]
Loss = Annotated[float, Field(ge=-1e39, le=1e39)]


class Said(Record):
    event: Literal["doing", "warning", "sample"]
    text: str
    step: Step = 0


class Piece(Record):
    event: Literal["text"]
    sample: NonNegativeInt
    text: str
    is_over: bool


class Started(Record):
    event: Literal["started"]
    step: Step
    steps: Step | None
    passes: PositiveInt
    tokens: Step
    held_out: Step
    sequences: Step
    length: PositiveInt
    rows: PositiveInt


class Metrics(Record):
    """Also a line of metrics.jsonl."""

    event: Literal["metrics"] = "metrics"
    step: Step
    loss: Loss | None = None
    held_out_loss: Loss | None = None
    learning_rate: NonNegativeFloat = 0
    seconds: NonNegativeFloat = 0
    tokens_per_second: NonNegativeFloat = 0


class Finished(Record):
    event: Literal["finished"]
    ending: Literal["finished", "out of time", "interrupted"] = "finished"
    step: Step = 0


class Refused(Record):
    event: Literal["refused"]
    blame: Literal["input", "stack", "host"]
    cause: str
    fix: str


Event = Said | Piece | Started | Metrics | Finished | Refused
