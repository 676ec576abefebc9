"""What the host side needs to know of a vendor, and what their modules share."""

import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from harness.domain.cell import Toolkit
from harness.domain.host import Card, PassThrough


@dataclass(frozen=True)
class Vendor:
    label: str
    toolkit: Toolkit  # also the name of its workload backend
    detect: Callable[[], list[Card]]
    pass_through: Callable[[Card], PassThrough]
    select: Callable[[Card], Mapping[str, str | None]]  # outside a container; None unsets a variable
    witness: Callable[[Card, Mapping[str, str]], dict[str, str | None]]  # how the workload recognises the card


def tool_output(*command: str) -> str:
    """Empty when the tool is missing, broken or hung."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout


def visible(cards: list[Card], *variables: str) -> list[Card]:
    """The cards that the first of these variables to be set leaves us, by position or UUID."""
    value = next((os.environ[name] for name in variables if name in os.environ), "all")
    if value == "all":
        return cards
    chosen = [word.strip() for word in value.split(",") if word.strip()]
    return [
        card
        for word in chosen
        for position, card in enumerate(cards)
        if word == str(position) or (card.uuid and card.uuid.startswith(word))
    ]
