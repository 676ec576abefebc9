"""Checks that run together, on one card and in one precision."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    file: str  # one of ours by its subject, such as "answers", or the path of the user's
    card: int | None = None  # None: the only card, or all of them
    precision: str | None = None
    feature: str | None = None  # what these checks show, if the cell does not ask for it
    options: tuple[str, ...] = ()  # for pytest
    in_ranks: bool = False  # other processes use the cards, and this one must not

    @property
    def key(self) -> str:
        return repr(self)

    @property
    def is_the_users(self) -> bool:
        return self.file.endswith(".py")

    def name(self, check: str, *parameters: str) -> str:
        """Such as `attention[flash-bf16] on card 1`."""
        inner = "-".join(word for word in (*parameters, self.precision) if word)
        return check + (f"[{inner}]" if inner else "") + ("" if self.card is None else f" on card {self.card}")
