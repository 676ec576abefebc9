"""One module per vendor: finding its cards without torch, and handing one to a run."""

from harness.catalog.cards import names_card
from harness.domain.cell import Device, VendorName
from harness.domain.host import Card
from harness.vendors import amd, cpu, musa, nvidia
from harness.vendors.vendor import Vendor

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
    return sorted(fitting, key=lambda card: not names_card(card.name, device.name))
