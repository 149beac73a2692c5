"""Writes documents as Megatron's IndexedDataset, with a mask beside it where one is needed.

A shard's three files only grow, and the index gets its lengths first, as the documents come. To
go back to an earlier state is therefore to truncate them.
"""

import array
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .errors import InputError

SHARD_BYTES = 1 << 28  # The document that reaches this size is a shard's last.
LONGEST_SEQUENCE = (1 << 31) - 1
HEADER = struct.Struct("<9sQBQQ")
SUFFIXES = (".bin", ".idx", ".mask")


def shard_name(number: int) -> str:
    return f"shard-{number:05}"


def token_bytes(vocab_size: int) -> int:
    return 2 if vocab_size <= 1 << 16 else 4


class ShardWriter:
    def __init__(
        self, folder: Path, vocab_size: int, shards: list[dict[str, Any]], state: dict[str, Any]
    ) -> None:
        """Goes on from what `sync` returned when `shards` were as they are now."""
        self._folder = folder
        self._width = token_bytes(vocab_size)
        self._type, self._code = ("H", 8) if self._width == 2 else ("i", 4)  # Python's, Megatron's.
        self.shards = shards
        self._files: dict[str, BinaryIO] = {}
        self._length: int = state.get("length", 0)  # Of the document that is being written.
        if state.get("open"):
            self._reopen()
        later = len(shards)
        while (folder / f"{shard_name(later)}.bin").exists():
            later += 1
        for number in reversed(range(len(shards), later)):
            for suffix in reversed(SUFFIXES):
                (folder / (shard_name(number) + suffix)).unlink(missing_ok=True)

    def write(self, tokens: list[int], mask: bytes | None, text_bytes: int, last: bool) -> None:
        """Adds to a document, and ends it if `last`."""
        if last and not tokens and not self._length:
            return
        if not self._files:
            name = shard_name(len(self.shards))
            self.shards.append(
                {"name": name, "tokens": 0, "documents": 0, "bytes": 0, "mask": False}
            )
            self._files = {suffix: self._path(suffix).open("w+b") for suffix in SUFFIXES[:2]}
            self._files[".idx"].write(bytes(HEADER.size))
        shard = self.shards[-1]
        if mask is not None and 0 in mask and not shard["mask"]:
            shard["mask"] = True
            self._files[".mask"] = self._path(".mask").open("wb")
            self._files[".mask"].write(b"\1" * shard["tokens"])
        self._files[".bin"].write(array.array(self._type, tokens))
        if shard["mask"]:
            self._files[".mask"].write(b"\1" * len(tokens) if mask is None else mask)
        shard["tokens"] += len(tokens)
        shard["bytes"] += text_bytes
        self._length += len(tokens)
        if not last:
            return
        while self._length:
            length = min(self._length, LONGEST_SEQUENCE)
            self._files[".idx"].write(length.to_bytes(4, "little"))
            self._length -= length
        shard["documents"] += 1
        if shard["tokens"] * self._width >= SHARD_BYTES:
            self.close_shard()

    def sync(self) -> dict[str, Any]:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
        return {"open": bool(self._files), "length": self._length}

    def close_shard(self) -> None:
        if not self._files:
            return
        index, documents = self._files[".idx"], self.shards[-1]["documents"]
        index.seek(HEADER.size)
        lengths = np.frombuffer(index.read(), "<i4")
        offset = 0
        for start in range(0, len(lengths), 1 << 20):
            sizes = lengths[start : start + (1 << 20)].astype("<i8") * self._width
            index.write((offset + np.cumsum(sizes) - sizes).tobytes())
            offset += int(sizes.sum())
        # A document of several sequences fills its shard, so it can only be the last.
        index.write(np.arange(documents, dtype="<i8").data)
        index.write(len(lengths).to_bytes(8, "little"))
        index.seek(0)
        index.write(HEADER.pack(b"MMIDIDX\0\0", 1, self._code, len(lengths), documents + 1))
        self.sync()
        for file in self._files.values():
            file.close()
        self._files = {}

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self.shards[-1]['name']}{suffix}"

    def _reopen(self) -> None:
        shard = self.shards[-1]
        sizes = {
            ".bin": shard["tokens"] * self._width,
            ".idx": HEADER.size + 4 * shard["documents"],
        }
        if shard["mask"]:
            sizes[".mask"] = shard["tokens"]
        else:
            self._path(".mask").unlink(missing_ok=True)
        for suffix, size in sizes.items():
            file = self._files[suffix] = self._path(suffix).open("r+b")
            file.truncate(size)
            file.seek(size)


def check_shards(folder: Path, vocab_size: int, shards: list[dict[str, Any]]) -> None:
    """Refuses shards that have lost some of what was written to them."""
    for shard in shards:
        tokens = shard["tokens"]
        sizes = [tokens * token_bytes(vocab_size), HEADER.size + 4 * shard["documents"]]
        for suffix, size in zip(SUFFIXES, sizes + [tokens] * shard["mask"]):
            path = folder / (shard["name"] + suffix)
            if not path.exists() or path.stat().st_size < size:
                raise InputError(f"{path} is missing or truncated; tokenize into a new folder")
