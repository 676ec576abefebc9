"""The ways in which programs write a text, and taking them all out of a log."""

import base64
import html
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from urllib.parse import quote, quote_plus

HIDDEN = "***"
SHORTEST_END = 4  # of a text that was cut, what is enough to know it by
SHORTEST_BASE64 = 8
LONG = 300  # characters. A message of this length may have lost its ends to a limit


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: text,
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # within a text that holds both kinds of quote
    lambda text: ascii(f'{text}"')[1:-2],
    lambda text: repr(_bytes(f'{text}"'))[2:-2],
    lambda text: text.encode("unicode_escape").decode(),  # pytest's ids
    lambda text: _bytes(text).decode("latin-1").encode("unicode_escape").decode(),  # and those of bytes
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(_bytes(text)),
    lambda text: quote(_bytes(text), safe=""),
    lambda text: quote_plus(_bytes(text)),
    lambda text: shlex.quote(f" {text}")[2:-1],
    lambda text: " ".join(text.split()),
    html.escape,
)


def _in_base64(data: bytes) -> Iterable[str]:
    """The characters that depend on nothing else, wherever it starts in a longer text."""
    for before in range(3):
        encoded = base64.b64encode(bytes(before) + data).decode()[(0, 2, 3)[before] : (before + len(data)) * 4 // 3]
        yield from (encoded, encoded.replace("+", "-").replace("/", "_")) if len(encoded) >= SHORTEST_BASE64 else ()


@lru_cache(maxsize=4096)
def escaped(text: str) -> frozenset[str]:
    """Up to twice over, as when a message quotes a test's id."""
    once = {escape(text) for escape in ESCAPES}
    return frozenset(filter(None, {escape(one) for one in once for escape in ESCAPES}))


def encoded(text: str) -> set[str]:
    return {_bytes(text).hex(), *_in_base64(_bytes(text))}


def spellings(texts: Iterable[str]) -> list[str]:
    """The longest first, as one may hold another."""
    found = {spelling for text in texts for spelling in (*escaped(text), *encoded(text))}
    return sorted(found, key=lambda spelling: (-len(spelling), spelling))


def _end_hider(secrets: Iterable[str]) -> Callable[[str], str]:
    """For a text that ends in the start of a secret."""
    by_start, longest = defaultdict[str, list[str]](list), 0
    for secret in secrets:
        by_start[secret[:SHORTEST_END]].append(secret)
        longest = max(longest, len(secret))

    def hide(text: str) -> str:
        for start in range(max(len(text) - longest, 0), len(text) - SHORTEST_END + 1):
            rivals = by_start.get(text[start : start + SHORTEST_END])
            if rivals and any(secret.startswith(text[start:]) for secret in rivals):
                return text[:start] + HIDDEN
        return text

    return hide


def without(text: str, secrets: list[str]) -> str:
    """Also where only one end of a secret is left: pytest shows the ends of a long value, around three dots."""
    is_long = len(text) >= LONG
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    if not secrets or not (is_long or "..." in text):
        return text
    pieces, forwards, backwards = text.split("..."), _end_hider(secrets), _end_hider(one[::-1] for one in secrets)
    for place, piece in enumerate(pieces):
        if is_long or place < len(pieces) - 1:
            piece = forwards(piece)
        pieces[place] = backwards(piece[::-1])[::-1] if is_long or place else piece
    return "...".join(pieces)


def without_words(text: str, words: Iterable[str]) -> str:
    """Only where one stands alone, or after an escape such as \\n or %3D."""
    start = r"(?:(?<![^\W_])(?<!\d\.)|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
    for word in words:
        if word in text:
            text = re.sub(rf"{start}{re.escape(word)}(?![^\W_]|\.\d)", HIDDEN, text)
    return text
