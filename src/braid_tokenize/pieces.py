"""Cuts a long text into pieces that overlap, and joins their tokens into those of the whole.

A tokenizer needs about a hundred times a text's size in memory, and gives it one core. Each
overlap is therefore tokenized three times: at the end of one piece, at the start of the next, and
alone. The first knows what precedes it, and the second what follows. Where both agree with the
third, neither cut has had an effect, and the pieces are joined there.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .chats import Chat, shared_length
from .errors import InputError
from .tokenizer import Tokenizer

PIECE = 1 << 15  # In characters. A piece without white space has twice as many.
OVERLAP = 512
WORD_END = re.compile(r"\S\s")


@dataclass(slots=True)
class Piece:
    where: str
    text: str = ""
    chat: Chat | None = None
    first: bool = True
    last: bool = True
    position: tuple[int, int, int] = (0, 0, 0)  # The file, and its pieces so far with their CRC.
    # A worker fills in the rest.
    tokens: list[int] = field(default_factory=list)
    overlap: list[int] = field(default_factory=list)
    mask: bytes | None = None
    error: InputError | None = None

    def new_bytes(self) -> int:
        return len((self.text if self.first else self.text[OVERLAP:]).encode())


def is_repetition(text: str) -> bool:
    return text.find(text[: len(text) // 2], 1) > 0


def cut(where: str, blocks: Iterable[str], looks_ahead: bool) -> Iterator[Piece]:
    text, first, earliest = "", True, PIECE
    for block in blocks:
        text += block
        while len(text) > earliest + PIECE + OVERLAP:
            word_end = WORD_END.search(text, earliest, earliest + PIECE)
            start = word_end.start() + 1 if word_end else earliest + PIECE
            if looks_ahead and not word_end and is_repetition(text[start : start + OVERLAP]):
                earliest += PIECE
                continue
            yield Piece(where, text[: start + OVERLAP], first=first, last=False)
            text, first, earliest = text[start:], False, PIECE
    if text:
        yield Piece(where, text, first=first)


def find_seam(left: list[int], overlap: list[int], right: list[int]) -> int | None:
    """The middle of the overlap's tokens on which both sides agree, if they are half or more."""
    begin = len(overlap) - shared_length(overlap[::-1], left[: -len(overlap) - 1 : -1])
    end = shared_length(overlap, right[: len(overlap)])
    return (begin + end) // 2 if end - begin >= max(1, len(overlap) // 2) else None


class Joiner:
    """Takes the pieces in order, and gives out each document's tokens as they become certain."""

    def __init__(self, tokenizer: Tokenizer, state: dict[str, Any] | None = None) -> None:
        self._tokenizer = tokenizer
        self._text: str = state["text"] if state else ""
        self._given: int = state["given"] if state else 0
        self._tokens = tokenizer.encode(self._text)

    def state(self) -> dict[str, Any]:
        return {"text": self._text, "given": self._given}

    def add(self, piece: Piece) -> list[int]:
        tokenizer = self._tokenizer
        if piece.chat:
            return piece.tokens
        if piece.first:
            self._text, self._tokens, self._given = piece.text, piece.tokens, 0
        tokens = list(tokenizer.prefix) if piece.first else self._join(piece)
        if piece.last:
            tokens += self._tokens[self._given :] + tokenizer.suffix
            if tokenizer.eos is not None and tokens[-1:] != [tokenizer.eos]:
                tokens.append(tokenizer.eos)
            self._text, self._tokens, self._given = "", [], 0
        return tokens

    def _candidates(self, piece: Piece) -> Iterator[tuple[str, list[int], list[int]]]:
        yield piece.text, piece.overlap, piece.tokens
        # A run of digits, or of one letter, is split by counting from its start. A piece that
        # begins a little later may be in step with that.
        tries = 0
        for shift in range(1, OVERLAP // 2):
            overlap = self._tokenizer.encode(piece.text[shift:OVERLAP])
            if find_seam(self._tokens, overlap, overlap) is not None:
                yield piece.text[shift:], overlap, self._tokenizer.encode(piece.text[shift:])
                if (tries := tries + 1) == 2:
                    return

    def _join(self, piece: Piece) -> list[int]:
        for text, overlap, tokens in self._candidates(piece):
            seam = find_seam(self._tokens, overlap, tokens)
            if seam is not None and (end := len(self._tokens) - len(overlap) + seam) >= self._given:
                certain = self._tokens[self._given : end]
                self._text, self._tokens, self._given = text, tokens, seam
                return certain
        # There is no seam here, so the two pieces become one.
        text = self._text + piece.text[OVERLAP:]
        tokens = self._tokenizer.encode(text)
        if tokens[: self._given] != self._tokens[: self._given]:
            raise InputError(
                f"{piece.where}: this tokenizer's tokens depend on text more than {PIECE:,} "
                "characters ahead; divide the document"
            )
        self._text, self._tokens = text, tokens
        return []
