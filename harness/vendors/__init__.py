"""One module per vendor: finding its cards without torch, and handing one to a run."""

from collections.abc import Sequence

from harness.catalog.cards import names_card
from harness.domain.cell import Device, VendorName
from harness.domain.errors import HostError
from harness.domain.host import Card
from harness.vendors import amd, cpu, musa, nvidia
from harness.vendors.access import closed_files, closed_to_this_user
from harness.vendors.vendor import HERE, Vendor

VENDORS: dict[VendorName, Vendor] = {"cpu": cpu.VENDOR, "nvidia": nvidia.VENDOR, "amd": amd.VENDOR, "musa": musa.VENDOR}
MAKERS = {name: vendor.maker for name, vendor in VENDORS.items() if vendor.maker}


def find_cards() -> list[Card]:
    return [card for vendor in VENDORS.values() for card in vendor.detect()]


def cards_for(device: Device, cards: list[Card]) -> list[Card]:
    """The host's cards that the device's name stands for, an exact name first."""
    fitting = [
        card
        for card in cards
        if card.vendor == device.vendor
        and names_card(device.name, card.name, card.architecture)
        and (None in (device.architecture, card.architecture) or device.architecture == card.architecture)
    ]
    return sorted(fitting, key=lambda card: (card.lacks_instances, not names_card(card.name, device.name)))


def refuse_without_instances(cards: Sequence[Card]) -> None:
    for card in cards:
        if card.lacks_instances:
            raise HostError(
                f"{card.name} is in MIG mode and shows no instance, so CUDA finds no device on it.",
                f"Turn MIG off with `sudo nvidia-smi -i {card.index} -mig 0`, or make an instance with "
                f"`sudo nvidia-smi mig -i {card.index} -cgi PROFILE -C`; `nvidia-smi mig -lgip` lists the profiles.",
            )


def refuse_closed_files(name: VendorName, cards: Sequence[Card]) -> None:
    """For a process of this user's. Without `cards`: closed files may be why the vendor's tool lists none."""
    patterns = VENDORS[name].device_files(cards)
    if patterns and HERE.device_files(patterns[0]) and (closed := closed_files(HERE, patterns)):
        raise closed_to_this_user(closed)


def refuse_unlisted_cards(name: VendorName) -> None:
    """If the vendor's tool lists no card only because of the device files' modes.

    Cards that a variable hides, or that a scheduler's cgroup closes, were not meant for this run.
    """
    patterns = VENDORS[name].device_files([])
    if any(not file.is_public for file in closed_files(HERE, patterns)) and not VENDORS[name].listed():
        refuse_closed_files(name, [])
