"""`braid tokenize`: from the inputs to a folder of shards, going on from where it last stood."""

import os
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .errors import InputError
from .folder import ELSEWHERE, Folder, Record
from .formats import Reader
from .inputs import Input, find_inputs
from .pieces import Joiner, Piece
from .progress import Progress
from .shards import ShardWriter, check_shards
from .tokenizer import Tokenizer
from .workers import core_count, encode_pieces, pieces_of

SAVE_SECONDS = 1.0
DIGEST_FILES = 256  # How many are handed to the threads at a time.


class Job:
    def __init__(
        self, inputs: list[Input], tokenizer: Tokenizer, folder: Folder, progress: Progress
    ) -> None:
        self._inputs, self._tokenizer, self._folder = inputs, tokenizer, folder
        self._progress = progress
        manifest = self._manifest = folder.manifest
        state = manifest.get("resume", {})
        self._position: tuple[int, int, int] = tuple(state.get("position", (0, 0, 0)))
        self._joiner = Joiner(tokenizer, state.get("joiner"))
        self._writer = ShardWriter(
            folder.path, tokenizer.vocab_size, manifest["shards"], state.get("writer", {})
        )
        self._chats = manifest.setdefault("chats", {"documents": 0, "tokens": 0, "counted": 0})
        self._total = sum(each.size for each in inputs)
        self._reading: tuple[Reader, int, int] | None = None  # With its size, and all before it.
        self._warned: set[str] = set()

    def run(self, workers: int) -> None:
        saved = time.monotonic()
        try:
            for piece in encode_pieces(self._tokenizer, self._pieces(), workers):
                self._write(piece)
                if time.monotonic() - saved >= SAVE_SECONDS:
                    self._save()
                    self._show()
                    saved = time.monotonic()
            if not self._writer.shards:
                raise InputError(f"the inputs, from {self._inputs[0].path} on, hold no text")
        except InputError:
            self._manifest["refused"] = True
            self._save()
            raise
        self._writer.close_shard()
        self._manifest.pop("resume", None)
        self._manifest["complete"] = True
        self._folder.save()

    def _pieces(self) -> Iterator[Piece]:
        """Those that are not yet in the shards."""
        first, done, done_crc = self._position
        passed = sum(each.size for each in self._inputs[:first])
        for file, source in enumerate(self._inputs[first:], first):
            reader = Reader(
                source.path, self._manifest["field"], self._manifest["inputs_as"] == "text"
            )
            self._reading = reader, source.size, passed
            count = crc = 0
            for count, piece in enumerate(pieces_of(reader, self._tokenizer), 1):
                content = repr(piece.chat) if piece.chat else piece.text
                crc = zlib.crc32(content.encode() + bytes([piece.last]), crc)
                piece.position = file, count, crc
                if reader.first_with_both:
                    self._warn_once(
                        reader.first_with_both,
                        f'a row with both a "{reader.field}" and a chat gives its text, without a '
                        "loss mask; `braid tokenize --field messages` takes the chat",
                    )
                if count > done:
                    yield piece
                elif count == done and crc != done_crc:
                    count = 0
                    break
            if count < done:
                raise InputError(
                    f"{source.path} has changed in the part that {self._folder.path} already "
                    f"holds; {ELSEWHERE}"
                )
            source.check_unchanged()
            passed += source.size
            done = 0

    def _write(self, piece: Piece) -> None:
        tokens = self._joiner.add(piece)
        self._writer.write(tokens, piece.mask, piece.new_bytes(), piece.last)
        self._position = piece.position
        self._manifest.pop("refused", None)
        if piece.mask is not None:
            self._chats["documents"] += 1
            self._chats["tokens"] += len(tokens)
            self._chats["counted"] += piece.mask.count(1)
            if 1 not in piece.mask:
                self._warn_once(
                    piece.where,
                    'nothing counts in a chat, such as this, without an "assistant" turn',
                )

    def _warn_once(self, where: str, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._progress.warn(f"{where}: {text}")

    def _save(self) -> None:
        self._manifest["resume"] = {
            "position": self._position,
            "joiner": self._joiner.state(),
            "writer": self._writer.sync(),
        }
        self._folder.save()

    def _show(self) -> None:
        if self._reading:
            reader, size, passed = self._reading
            tokens = total_of(self._manifest, "tokens")
            self._progress.show(passed + reader.bytes_read(size), self._total, f"{tokens:,} tokens")


def total_of(manifest: dict[str, Any], key: str) -> int:
    return sum(shard[key] for shard in manifest["shards"])


def summary_of(manifest: dict[str, Any]) -> str:
    def counted(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'' if count == 1 else 's'}"

    text = " in ".join(counted(total_of(manifest, f"{n}s"), n) for n in ("token", "document"))
    if (chats := manifest["chats"])["tokens"]:
        share = chats["counted"] / chats["tokens"]
        text += f"; {share:.1%} of the tokens of {counted(chats['documents'], 'chat')} count"
    return text


def records_of(inputs: list[Input], workers: int, progress: Progress) -> list[Record]:
    records: list[Record] = []
    done, total, shown = 0, sum(each.size for each in inputs), time.monotonic()
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(inputs), DIGEST_FILES):
            some = inputs[start : start + DIGEST_FILES]
            for each, digest in zip(some, pool.map(Input.digest, some)):
                records.append((each.path.name, each.size, digest))
                done += each.size
                if time.monotonic() - shown >= 1:
                    progress.show(done, total, "taking checksums")
                    shown = time.monotonic()
    progress.clear()
    return records


def fill(
    output: Path,
    inputs: list[Input],
    tokenizer: Tokenizer,
    files: dict[str, bytes],
    options: dict[str, str],
    workers: int,
) -> str:
    """Tokenizes into a folder that also gets `files`, and says what it holds."""
    progress = Progress()
    folder = Folder(output)
    job = {"vocab_size": tokenizer.vocab_size, "eos": tokenizer.eos, **options}
    try:
        folder.begin(job, records_of(inputs, workers, progress), files)
        manifest = folder.manifest
        check_shards(output, tokenizer.vocab_size, manifest["shards"])
        verb = "already holds" if manifest["complete"] else "holds"
        if not manifest["complete"]:
            if tokens := total_of(manifest, "tokens"):
                progress.note(f"going on after {tokens:,} tokens")
            Job(inputs, tokenizer, folder, progress).run(workers)
    except OSError as error:
        raise OSError(f"cannot write {error.filename or output}: {error.strerror}") from error
    finally:
        folder.close()
        progress.clear()
    return f"{output} {verb} {summary_of(manifest)}"


def run(words: list[str], name: str, output: Path, field: str, workers: int, form: str) -> None:
    inputs = find_inputs(words, output, form == "text", Progress().warn)
    tokenizer = Tokenizer(name)
    options = {"field": field, "inputs_as": form}
    print(
        fill(output, inputs, tokenizer, tokenizer.files(), options, workers or core_count()),
        flush=True,
    )


def run_each(words: list[str], name: str, output: Path) -> list[list[tuple[str, str]]]:
    """Gives each file a folder of shards, without the tokenizer. Lists both for each word."""
    tokenizer = Tokenizer(name)
    options = {"field": "text", "inputs_as": "auto"}
    made: list[list[tuple[str, str]]] = []
    for word in words:
        inputs = find_inputs([word], output, False, Progress().warn)
        made.append([])
        for each in [each for each in inputs if each.size] or inputs:
            folder = output / f"{len(made)}-{len(made[-1])}"
            fill(folder, [each], tokenizer, {}, options, core_count())
            made[-1].append((os.fsencode(each.path).decode(errors="replace"), str(folder)))
    return made
