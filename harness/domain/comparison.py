"""What `compare` and `bisect` answer. These models are their --json."""

from typing import Literal

from harness.domain.result import PASSING, Record, Status

THRESHOLD = 0.05  # the least change that counts, unless the user says
Change = Literal["regressed", "improved", "unchanged", "inconclusive", "not-comparable", "new", "missing"]


class Comparison(Record):
    cell: str
    benchmark: str | None = None  # None: the cell as a whole
    change: float | None = None  # new / base - 1, in tokens per second
    verdict: Change
    reason: str
    changed: list[str] = []  # what differs between the two, such as "torch 2.8.0 -> 2.9.0"
    fails: bool = False  # the gate
    status: Status | None = None
    base_cell: str | None = None
    base_status: Status | None = None
    card: int | None = None
    interval: tuple[float, float] | None = None  # of `change`, at the level that it is tested at
    memory_change: float | None = None
    processes: tuple[int, int] | None = None  # the baseline's and the new cell's
    in_turn: bool = False
    repeat: int | None = None  # the --repeat that should decide it

    @property
    def is_judged(self) -> bool:
        return self.fails or self.verdict in ("regressed", "improved", "unchanged")


class Gate(Record):
    comparisons: list[Comparison]
    threshold: float
    warnings: list[str] = []

    @property
    def regressed(self) -> bool:
        return any(one.fails for one in self.comparisons)

    @property
    def is_blind(self) -> bool:
        """None of the speeds was judged; without any, none of the cells that had passed; without any, no cell."""
        speeds = [one for one in self.comparisons if one.benchmark]
        passes = [one for one in self.comparisons if one.base_status in PASSING and one.status]
        return not self.regressed and not any(one.is_judged for one in speeds or passes or self.comparisons)

    def exit_code(self, strict: bool = False) -> int:
        if self.regressed or (strict and self.is_blind):
            return 1
        return 3 if any(one.status == "error" for one in self.comparisons) else 0


class Step(Record):
    version: str
    cell: str
    status: Status
    verdict: Literal["good", "bad", "skipped"]
    reason: str = ""


class Boundary(Record):
    axis: str
    kind: Literal["failure", "slowdown"]
    good: str  # the good version nearest to the bad ones
    bad: str
    undecided: list[str]  # versions between those two that could not be judged
    reason: str  # what is wrong with `bad`
    on_device: bool
    steps: list[Step]
