"""What the host side needs to know of a vendor, and what their modules share."""

import os
import platform
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.domain.cell import Toolkit
from harness.domain.host import Card, PassThrough, Reading, Usage

ROOT = Path("/")
# An image may ask for every card, and gets them where the vendor's runtime is the engine's default.
NO_CARDS = {"NVIDIA_VISIBLE_DEVICES": "void", "MTHREADS_VISIBLE_DEVICES": ""}


@dataclass(frozen=True)
class DeviceFile:
    path: str
    group: int
    mode: int
    can_open: bool  # by whoever asked

    @property
    def is_public(self) -> bool:
        return self.mode & 0o006 == 0o006


class Machine:
    """This one. Another is asked the same inside a container on its engine. What fails gives nothing."""

    def output(self, *command: str) -> str:
        return tool_output(*command)

    def read(self, path: str) -> str:
        return read(on_host(path))

    def names(self, folder: str) -> list[str]:
        return [path.name for path in on_host(folder).glob("*")]

    def kernel(self) -> str:
        return platform.release()

    def device_files(self, *patterns: str) -> list[DeviceFile]:
        files = []
        for path in (path for pattern in patterns for path in sorted(ROOT.glob(pattern.lstrip("/")))):
            with suppress(OSError):
                status, name = path.stat(), f"/{path.relative_to(ROOT).as_posix()}"
                files.append(DeviceFile(name, status.st_gid, status.st_mode, os.access(path, os.R_OK | os.W_OK)))
        return files


HERE = Machine()


@dataclass(frozen=True)
class FromInside:
    """How a container finds the vendor's cards."""

    access: PassThrough  # to all of them
    listed: Callable[[Machine], list[Card]]
    driver_shows_at: str  # in any container, once the driver is loaded


@dataclass(frozen=True)
class Maker:
    """How its cards show on a host, and how to mend their driver."""

    pci_id: str
    module: str  # the kernel's
    measure: str  # its word for a card's architecture
    install: str  # the fix for a card without a driver
    unreached: str  # for one that has its driver and is not listed
    under_wsl: str  # and for that under WSL2


class Select(Protocol):
    def __call__(self, cards: Sequence[Card], env: Mapping[str, str], torch: str = "", /) -> Mapping[str, str | None]:
        """The variables that leave a process only these cards, given the cell's `env` and torch. None unsets one."""


@dataclass(frozen=True)
class Vendor:
    label: str
    toolkit: Toolkit  # also the name of its workload backend
    listed: Callable[[], list[Card]]  # by the driver, whatever the environment hides
    hidden_by: tuple[tuple[str, ...], ...]  # applied in turn; of each group, the first variable that is set
    pass_through: Callable[[Sequence[Card]], PassThrough]
    select: Select
    witness: Callable[[Card, Mapping[str, str]], dict[str, str | None]]  # how the workload recognises the card
    sense: Callable[[Card], Reading]
    usage: Callable[[Card], Usage] = lambda _: Usage()
    from_inside: FromInside | None = None
    maker: Maker | None = None
    # Patterns for those that a process opens to use the cards. Only the vendor's own driver makes the first.
    device_files: Callable[[Sequence[Card]], Sequence[str]] = lambda _: ()

    def detect(self) -> list[Card]:
        return self.unhidden(self.listed())

    def unhidden(self, cards: list[Card]) -> list[Card]:
        for variables in self.hidden_by:
            cards = visible(cards, *variables)
        return cards


def on_host(path: str) -> Path:
    return ROOT / path.lstrip("/")


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str] | None:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=30, check=False
        )
    return None


def tool_output(*command: str) -> str:
    """Empty when the tool is missing, broken or hung."""
    done = _run(command)
    return done.stdout if done and not done.returncode else ""


def tool_complaint(*command: str) -> str:
    """All that it prints, however it ends."""
    done = _run(command)
    return (done.stdout + done.stderr).strip() if done else ""


def read(path: Path) -> str:
    with suppress(OSError):  # in a container, the node of a card that was not passed in cannot be read
        return path.read_text(errors="replace").strip()
    return ""


def hottest(sensors: Iterable[Path]) -> float | None:
    """In degrees Celsius, over these hwmon folders."""
    values = [read(file) for folder in sensors for file in folder.glob("temp*_input")]
    return max((int(value) / 1000 for value in values if value.isdigit()), default=None)


def visible(cards: list[Card], *variables: str) -> list[Card]:
    """The cards that the first of these variables to be set leaves us, by position or UUID.

    The list ends at the first word that names no card, as in CUDA and in ROCr (amd_filter_device.cpp).
    A card in MIG mode stands for all its instances.
    """
    value = next((os.environ[name] for name in variables if name in os.environ), "all")
    if value == "all":
        return cards
    positions = {index: str(position) for position, index in enumerate(dict.fromkeys(card.index for card in cards))}
    chosen: list[Card] = []
    for word in (word.strip().lower() for word in value.split(",")):
        named = [card for card in cards if word == positions[card.index] or _has_uuid(card, word)]
        if not named:
            break
        chosen += [card for card in named if card not in chosen]
    return chosen


def _has_uuid(card: Card, start: str) -> bool:
    uuids = filter(None, (card.uuid, card.instance_of))
    return start.startswith(("gpu-", "mig-")) and any(uuid.lower().startswith(start) for uuid in uuids)
