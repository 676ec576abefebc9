"""What every runner offers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.builds.space import Need
from harness.builds.target import Target
from harness.domain.cell import BaseImage, Cell, Pinned
from harness.domain.execution import Execution, Log
from harness.domain.host import Card
from harness.domain.progress import Progress
from harness.domain.result import Finding
from harness.runners.launch import Launch


@dataclass(frozen=True)
class Environment:
    """A stack made ready."""

    id: str
    python: str
    image: str | None = None
    packages: Mapping[str, str] = field(default_factory=dict)  # each wheel's version
    base: BaseImage | None = None
    recipe: str | None = None  # its tag in a registry
    pull: str | None = None  # where it came from, by digest
    dockerfile: str | None = None  # then, the one that it was built from
    local_wheels: Mapping[str, str] = field(default_factory=dict)  # as a result has them
    replaced_torch: str | None = None  # the base image's own


def replacement(base_torch: str, cell: Cell) -> Finding:
    """So that nobody takes the result for one of the base's own torch."""
    return Finding(
        cause=f"The base image's own torch {base_torch} was replaced by torch {cell.stack.torch}.",
        fix="To test the base's, name no `torch`, and no other toolkit than its own. With a lock, then use --upgrade.",
    )


@dataclass(frozen=True)
class Footprint:
    """What a cell's environment is made of, and the disk that it has yet to take."""

    parts: Sequence[str] = ()  # images or folders, each on top of those before it
    wheels: Sequence[str] = ()
    needs: Sequence[Need] = ()
    dockerfile: str | None = None  # known before the build, so that a failed one has it too


@dataclass(frozen=True)
class Share:
    """A file or folder of the host's that a program may use."""

    name: str
    path: Path
    writable: bool = False


@dataclass(frozen=True)
class Program:
    """Work for the user in a cell's environment, as against its checks."""

    cell: Cell
    cards: Sequence[Card]
    command: Sequence[str]
    shares: Sequence[Share]  # it starts in the first
    progress: Progress


class Process(Protocol):
    def send(self, data: bytes) -> None: ...

    def output(self) -> Iterator[bytes]:
        """Both streams, until it ends."""

    def wait(self) -> int: ...


class Runner(Protocol):
    name: str

    def accept(self, cell: Cell, log: Log) -> Cell:
        """The cell as it will run, with the Python and torch at hand if it named none. Raises if it cannot run here."""

    def target(self, cell: Cell, log: Log) -> Target | None:
        """What the torch of a cell that was accepted must suit. None: it gets its base's, and none is fetched."""

    def pin(self, cell: Cell, afresh: bool, log: Log) -> Pinned:
        """What a build would be made of. `afresh`: of the newest releases, not of those chosen before."""

    def footprint(self, cell: Cell, compiler: bool, log: Log) -> Footprint: ...

    def drop(self, part: str) -> None:
        """Unless it is in use."""

    def prepare(self, cell: Cell, compiler: bool, log: Log) -> Environment: ...

    def altered(self, cell: Cell, log: Log) -> Environment | None:
        """The cell's environment as the user has changed it, if they have. No check may run there."""

    def execute(self, environment: Environment, launch: Launch, log: Log) -> Execution: ...

    def processor(self, environment: Environment) -> str | None:
        """Its model, as a cell would read it. An engine in a virtual machine may show another than the host's."""

    def pace(self, environment: Environment) -> tuple[str, float]:
        """The witness of the machine that it runs on: its method and its rate."""

    def find(self, environment_id: str, image: str | None) -> Environment | str:
        """The environment that a result names, exactly as it was, or what has become of it."""

    def place(self, share: Share) -> str:
        """Its path as a program sees it."""

    def start(self, environment: Environment, program: Program) -> AbstractContextManager[Process]:
        """Without a network where the runner can see to that. It ends with the context."""

    def interact(self, environment: Environment, program: Program) -> int:
        """On our own terminal or pipes. Its exit code."""
