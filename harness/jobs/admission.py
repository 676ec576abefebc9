"""Whether a cell can be tried on this host at all."""

import sys

from harness.domain.cell import ANY_DEVICE, NO_TORCH, Cell
from harness.domain.errors import HostError
from harness.domain.host import Card
from harness.domain.result import Finding
from harness.domain.versions import covers, parts
from harness.vendors import VENDORS, cards_for


def other_system(system: str | None) -> Finding | None:
    if system and (system == "windows") != (sys.platform == "win32"):
        return Finding(cause=f"This host does not run {system.capitalize()}.", fix="Leave out --os.")
    return None


def find_card(cell: Cell, cards: list[Card]) -> Card | Finding:
    """The card that the cell runs on, or why there is none."""
    device, elsewhere = cell.device, "Run the same command on a machine that has it; `gpumatrix build` needs none."
    fitting = cards_for(device, cards)
    if not fitting:
        wanted = f"{VENDORS[device.vendor].label} card" if device.name == ANY_DEVICE else device.name
        others = ", ".join(dict.fromkeys(card.name for card in cards if card.vendor != "cpu"))
        found = f"it has {others}" if others else "no GPU was found"
        return Finding(cause=f"This host has no {wanted}: {found}.", fix=elsewhere)
    if device.vendor != "cpu" and len(fitting) < device.count:
        return Finding(cause=f"This host has {len(fitting)} of the {device.count} {device.name} cards.", fix=elsewhere)
    card = fitting[0]
    if device.driver and not covers(device.driver, card.driver or ""):
        return Finding(cause=f"This host has driver {card.driver or 'unknown'}, not {device.driver}.", fix=elsewhere)
    return card


def refuse_unsupported(cell: Cell, on_device: bool) -> None:
    """A cell that we cannot judge in full must not turn green on part of the evidence."""
    stack = cell.stack
    if stack.torch == NO_TORCH:
        raise HostError("This version of gpumatrix cannot run a cell with `torch: none`.", "Name a torch version.")
    if on_device and cell.device.count > 1:
        raise HostError("This version of gpumatrix checks one device per cell.", "Leave out `count`.")
    for name, version, oldest in (("torch", stack.torch, "1.13"), ("Python", stack.python, "3.9")):
        if () < parts(version) < parts(oldest):
            raise HostError(f"The checks cannot run on {name} {version}.", f"Use {name} {oldest} or later.")
