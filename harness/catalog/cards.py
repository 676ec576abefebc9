"""Card names, as people and tools write them."""

import difflib
import re
from dataclasses import dataclass
from functools import cache

from harness.catalog.files import read_data
from harness.domain.cell import VendorName

BRANDS = {"nvidia", "geforce", "tesla", "amd", "radeon", "instinct", "moore", "threads", "gpu", "generation"}
# These make another product, not another packaging: a result for the RTX 4070 Ti says nothing of the RTX 4070.
LAPTOP_MARKS = {"laptop", "mobile", "max"}  # Max-Q
MODEL_MARKS = {"ti", "super", "xt", "xtx", "gre", "d", "ada", "blackwell", *LAPTOP_MARKS}
VENDOR_HINTS: dict[VendorName, str] = {
    "nvidia": r"nvidia|geforce|tesla|quadro|titan|rtx|gtx|sm_\d",
    "amd": r"amd|radeon|instinct|rx ?\d|mi\d|gfx\d",
    "musa": r"mtt|moore",
}


@dataclass(frozen=True)
class KnownCard:
    name: str
    vendor: VendorName
    architecture: str


def _spelled(name: str) -> list[str]:
    name = re.sub(r"(?i)\((r|tm)\)", " ", name)
    name = re.sub(r"(?i)\b(rtx|gtx|rx|mtt)(?=[as]?\d)", r"\1 ", name)
    name = re.sub(r"(?i)(?<=\d{3})(ti|super|xtx|xt|gre)\b", r" \1", name)
    return [word for word in re.split(r"[\s\-/,()]+", name) if word and word.lower() not in BRANDS]


@cache
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _spelled(name))


@cache
def _reported_as() -> dict[tuple[str, ...], str]:
    entries = read_data("cards.yaml").values()
    return {_words(seen): name for entry in entries for seen, name in entry.get("reported_as", {}).items()}


@cache
def _cards() -> dict[tuple[str, ...], KnownCard]:
    return {
        _words(name): KnownCard(name, vendor, architecture)
        for vendor, entry in read_data("cards.yaml").items()
        for name, architecture in entry["cards"].items()
    }


def is_integrated(vendor: VendorName, architecture: str) -> bool:
    return architecture in read_data("cards.yaml")[vendor].get("integrated", ())


def canonical_name(name: str) -> str:
    """One spelling per card, so that `rtx4090` and `NVIDIA GeForce RTX 4090` give one id."""
    known = _cards().get(_words(name))
    return known.name if known else " ".join(_spelled(name)) or name


def models_of(name: str) -> list[KnownCard]:
    """The card itself, else the models of a family (H100), else the card that a longer name holds (A100 80GB)."""
    words = _words(name)
    if words in _cards():
        return [_cards()[words]]
    family = [card for key, card in _cards().items() if words and key[: len(words)] == words]
    held = [key for key in _cards() if set(key) <= set(words)]
    return family or ([_cards()[max(held, key=len)]] if held else [])


def vendor_of(name: str) -> VendorName | None:
    hinted = (vendor for vendor, hint in VENDOR_HINTS.items() if re.search(rf"(?i)\b({hint})", name))
    return next(hinted, None) or next((card.vendor for card in models_of(name)), None)


def similar_names(name: str) -> list[str]:
    known = [name for card in _cards().values() for name in (card.name, re.sub(r" (PCIe|SXM).*", "", card.name))]
    names = {name.lower(): name for name in (*known, "cpu", "auto")}
    return [names[match] for match in difflib.get_close_matches(name.lower(), names, n=1)]


def names_card(wanted: str, found: str, architecture: str | None = None) -> bool:
    """Whether the name `wanted` stands for the card called `found`, of that architecture."""
    asked, seen = _words(wanted), _words(found)
    if seen in _reported_as() and asked == _words(_reported_as()[seen]):
        return True
    if asked == seen:
        return True
    if architecture and asked in ((architecture,), (f"sm_{architecture.replace('.', '')}",)):
        return True
    # A form factor may carry its generation: SXM stands for SXM4.
    if not asked or not set(asked) <= set(seen) | {re.sub(r"(?<=^sxm)\d$", "", word) for word in seen}:
        return False
    models = models_of(wanted)
    extra = set(seen) - set(asked) - ({"blackwell"} if "pro" in asked else set())  # every RTX PRO is one
    if not models:  # unknown, and a bare "RTX" must not match every card
        return not extra & MODEL_MARKS and any(character.isdigit() for character in wanted)
    architectures = {card.architecture for card in models}
    if len(architectures) > 1 or (architecture and architecture not in architectures):
        return False
    is_family = len(models) > 1 and not extra & LAPTOP_MARKS
    return is_family or not extra & MODEL_MARKS
