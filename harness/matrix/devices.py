"""Device entries to devices: `auto` to the host's cards, and a name to its vendor."""

import re

from harness.catalog.cards import canonical_name, names_card, similar_names, vendor_of
from harness.domain.cell import ANY_DEVICE, Device, VendorName, slug
from harness.domain.errors import InputError
from harness.domain.host import Card
from harness.matrix.schema import CardEntry, DeviceEntry

AUTO = "auto"


def resolve_device(
    entry: DeviceEntry, place: str, described: list[CardEntry], host: list[Card], assumed: VendorName | None
) -> list[Device]:
    """`assumed` is the vendor of the only toolkit named beside the device: a guess for a card that nobody knows."""
    name = entry.name.strip()
    if name.lower() == "cpu":
        return [Device("cpu", "cpu", entry.count, price=entry.price)]
    if name.lower() == AUTO:
        found = {canonical_name(card.name): card.vendor for card in host if card.vendor != "cpu"}
        return [Device(card, vendor, entry.count, entry.driver, price=entry.price) for card, vendor in found.items()]

    if name.lower() in ("gpu", "cuda", "rocm", "musa", "nvidia", "amd"):
        raise InputError(f"{place}: `{name}` is not a device's name.", "Write `auto` for every GPU on this host.")

    own = next((card for card in described if same_name(card.name, name)), None)
    present = next((card.vendor for card in host if names_card(name, card.name, card.architecture)), None)
    vendor = own.vendor if own else present or vendor_of(name)
    close = [] if vendor or name.lower() == ANY_DEVICE else similar_names(name)
    if vendor is None and not {"cpu", AUTO} & set(close):
        vendor = assumed
    if vendor is None:
        fix = f"Describe it in the matrix: `cards: [{{name: {name}, vendor: nvidia}}]` (or amd, or musa)."
        raise InputError(
            f"{place}: `{name}` is not a known device.", f"Did you mean {close[0]}? {fix}" if close else fix
        )
    architecture = re.sub(r"^sm_?(\d+)(\d)$", r"\1.\2", own.architecture.lower()) if own and own.architecture else None
    return [Device(canonical_name(name), vendor, entry.count, entry.driver, architecture, entry.price)]


def same_name(first: str, second: str) -> bool:
    return slug(canonical_name(first)) == slug(canonical_name(second))
