"""`explain`: the cause and the fix of a failure, from its log or from a report of its environment."""

import re
import sys
import zlib
from pathlib import Path

from harness.advice.diagnosis import LogContext
from harness.advice.explanation import Explanation, explanation
from harness.advice.prediction import Predictor
from harness.commands.options import Options, load_flags
from harness.matrix.axes import resolve_device
from harness.model.card import Card, this_system
from harness.model.cell import Device
from harness.model.errors import InputError
from harness.model.files import encoding_of
from harness.model.result import Finding
from harness.vendors.card_names import misspelt
from harness.vendors.cards import find_cards
from harness.vendors.facts import Paste, Platform

LIMIT_BYTES = 100 << 20
PLATFORMS: dict[Platform, str] = {"wsl2": "wsl", "macos": "mac|darwin"}  # besides those of a matrix


def explain(log: str, *, device: str | None = None, driver: str | None = None, os: str | None = None) -> Explanation:
    """Diagnose the text of a log. It may come from anywhere, so this host's cards count only with device="auto"."""
    platform = next((name for name, words in PLATFORMS.items() if re.search(words, os or "", re.IGNORECASE)), None)
    flags = load_flags(Options(driver=driver, os=None if platform else os))
    cards = find_cards() if device and device.lower() == "auto" else []
    named = _device(device, cards) if device else None
    is_unknown = device and not named and device.lower() != "auto"
    given = Paste(os=platform or flags.os, cards=(str(device),) if is_unknown else ())
    predictor = Predictor(this_system(), cards)
    known = LogContext(predictor, named, next(iter(flags.driver), None), paste=given, is_elsewhere=True)
    return explanation(log, known, [_left_out(device)] if device and not named else [])


def _device(name: str, cards: list[Card]) -> Device | None:
    try:
        entries = load_flags(Options(device=[name])).device
        return next((found for entry in entries for found in resolve_device(entry, "--device", {}, cards, None)), None)
    except InputError:
        return None


def _left_out(device: str) -> Finding:
    if device.lower() == "auto":
        return Finding(cause="--device auto found no GPU on this host, so the answer does without one.", fix="")
    close = misspelt(device) if device.strip() else None
    cause = f"The catalog does not know the device `{device}`, so no rule was held against it."
    return Finding(cause=cause, fix=f"Did you mean {close}?" if close else "")


def read_text(file: Path) -> str:
    """Read a log, plain or gzipped, from a file or from - for standard input."""
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            data = stream.read(LIMIT_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, LIMIT_BYTES + 1)
    except (OSError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{file}: {reason}.", "Give the path of a log, or - for standard input.") from error
    if len(data) > LIMIT_BYTES:
        raise InputError(
            f"{file} is over {LIMIT_BYTES >> 20} MiB.", "Give its end: tail -c 50M LOG | gpumatrix explain -"
        )
    # Dropping the zeros keeps UTF-16 without a byte order mark readable.
    return data.decode(encoding_of(data), errors="replace").replace("\0", "")
