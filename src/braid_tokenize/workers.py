"""Tokenizes pieces on all cores, and hands them back in order.

The workers are threads. They share one copy of the tokenizer, which releases Python's lock while
it works, and they cannot outlive the job.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .chats import Chat, encode_chat
from .errors import InputError
from .formats import BLOCK, Reader
from .pieces import OVERLAP, PIECE, Piece, cut
from .tokenizer import Tokenizer

ROW_COST = 32  # What a row counts for in a batch, besides its characters.
CHAT_COST = PIECE // 16


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def pieces_of(reader: Reader, tokenizer: Tokenizer) -> Iterator[Piece]:
    """An empty text is no document."""
    for where, content in reader.documents():
        if isinstance(content, Chat):
            yield Piece(where, chat=content)
        elif not isinstance(content, str):
            yield from cut(where, content, tokenizer.looks_ahead)
        elif len(content) > PIECE:
            blocks = (content[start : start + BLOCK] for start in range(0, len(content), BLOCK))
            yield from cut(where, blocks, tokenizer.looks_ahead)
        elif content:
            yield Piece(where, content)


def batches_of(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """A failure to read keeps its place in the order, so the first bad row is the one named."""
    batch: list[Piece] = []
    size = 0
    try:
        for piece in pieces:
            batch.append(piece)
            size += CHAT_COST if piece.chat else len(piece.text) + ROW_COST
            if size >= PIECE:
                yield batch
                batch, size = [], 0
    except InputError as error:
        batch.append(Piece("", error=error))
    yield batch


def encode_batch(tokenizer: Tokenizer, batch: list[Piece]) -> list[Piece]:
    texts = [piece for piece in batch if not piece.chat]
    later = [piece for piece in texts if not piece.first]
    encoded = tokenizer.encode_batch([p.text for p in texts] + [p.text[:OVERLAP] for p in later])
    for piece, tokens in zip(texts, encoded):
        piece.tokens = tokens
    for piece, tokens in zip(later, encoded[len(texts) :]):
        piece.overlap = tokens
    for piece in batch:
        if piece.chat:
            try:
                piece.text, piece.tokens, piece.mask = encode_chat(tokenizer, piece.chat)
            except InputError as error:
                piece.error = InputError(f"{piece.where}: {error}")
    return batch


def encode_pieces(tokenizer: Tokenizer, pieces: Iterable[Piece], workers: int) -> Iterator[Piece]:
    def results(batch: Future[list[Piece]]) -> Iterator[Piece]:
        for piece in batch.result():
            if piece.error:
                raise piece.error
            yield piece

    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[list[Piece]]] = deque()
        for batch in batches_of(pieces):
            waiting.append(pool.submit(encode_batch, tokenizer, batch))
            if len(waiting) > 2 * workers + 2:
                yield from results(waiting.popleft())
        while waiting:
            yield from results(waiting.popleft())
