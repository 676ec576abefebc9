"""Text to tokens and back: GPT-2's encoding for the published weights, plain bytes for seeded ones."""

from __future__ import annotations

import json
from pathlib import Path

import tiktoken

WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
END_OF_TEXT = "<|endoftext|>"


def gpt2_encoding(folder: Path) -> tiktoken.Encoding:
    """tiktoken's `gpt2` encoding from the checkpoint's vocab.json, whose ids are the merge ranks: no download."""
    vocabulary = json.loads((folder / "vocab.json").read_text(encoding="utf-8"))
    special = {END_OF_TEXT: vocabulary.pop(END_OF_TEXT)}
    # The file spells a visible byte as itself, and the others, in order, as U+0100 onwards.
    hidden = [byte for byte in range(256) if chr(byte) == " " or not chr(byte).isprintable()]
    spelling = {256 + index: byte for index, byte in enumerate(hidden)}
    ranks = {token.translate(spelling).encode("latin-1"): rank for token, rank in vocabulary.items()}
    return tiktoken.Encoding("gpt2", pat_str=WORDS, mergeable_ranks=ranks, special_tokens=special)


def byte_encoding() -> tiktoken.Encoding:
    ranks = {bytes([byte]): byte for byte in range(256)}
    return tiktoken.Encoding("bytes", pat_str=WORDS, mergeable_ranks=ranks, special_tokens={})
