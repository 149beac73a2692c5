"""The documents in a file, whose format is told by its content."""

import bz2
import contextlib
import gzip
import io
import itertools
import json
import lzma
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .chats import Chat, read_chat
from .errors import InputError, describe, first_invalid, require

BLOCK = 1 << 16  # In characters.
PARQUET_ROWS = 32  # A row may be a whole book.
CHAT_KEYS = ("messages", "prompt", "completion", "tools")
NOT_UTF8 = "is not UTF-8; convert UTF-16 or a code page with iconv, and unpack a zip or tar archive"
AS_TEXT = "`braid tokenize --format text` takes a file as it is"

# Where it stands, and a text, a long text in blocks, or a chat.
Document = tuple[str, str | Iterator[str] | Chat]


def decompressed(file: io.BufferedReader) -> Any:
    magic = file.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if re.match(rb"BZh\d1AY&SY", magic):
        return bz2.open(file)
    # The second is the skippable frame with which parallel compressors begin.
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", magic):
        require("pyarrow")
        import pyarrow

        return pyarrow.CompressedInputStream(file, "zstd")
    return file


def has_chat(row: dict[str, Any]) -> bool:
    return bool(row.get("messages")) or None not in (row.get("prompt"), row.get("completion"))


def content_of(row: Any, field: str) -> str | Chat:
    if not isinstance(row, dict):
        raise InputError(f'expected a JSON object with a "{field}"')
    value = row.get(field)
    if isinstance(value, str) and has_chat(row) and not value.strip():
        value = None
    if isinstance(value, str):
        if first_invalid(value) is not None:
            raise InputError(f'"{field}" has half of a surrogate pair, which is no character')
        return value
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return read_chat(value, row.get("tools"))
    if value is not None:
        raise InputError(f'"{field}" must be a string, not {type(value).__name__}')
    if row.get("messages") is not None:
        return read_chat(row["messages"], row.get("tools"))
    if row.get("prompt") is not None and row.get("completion") is not None:
        messages = []
        for role, part in (("user", row["prompt"]), ("assistant", row["completion"])):
            messages += part if isinstance(part, list) else [{"role": role, "content": part}]
        return read_chat(messages, row.get("tools"))
    if field in row:
        raise InputError(f'"{field}" is null')
    raise InputError(f"expected a JSON object with {wanted(field, row)}")


def wanted(field: str, keys: Iterable[str]) -> str:
    found = ", ".join(f'"{key}"' for key in itertools.islice(keys, 12)) or "nothing"
    return (
        f'a "{field}", "messages", or "prompt" and "completion", but found {found}; '
        "--field names the text"
    )


class Reader:
    def __init__(self, path: Path, field: str, is_text: bool = False) -> None:
        self.path = path
        self.field = field
        self._is_text = is_text
        self.has_rows = False  # Known once the first document has been read.
        self.first_with_both = ""  # Where a row's text was taken, though it has a chat too.
        self._has_good_row = False
        self._file: io.BufferedReader | None = None
        self._share_of_rows: float | None = None

    def bytes_read(self, size: int) -> float:
        if self._share_of_rows is not None:
            return size * self._share_of_rows
        return self._file.tell() if self._file and not self._file.closed else size

    def documents(self) -> Iterator[Document]:
        """A long text's blocks must be read before the next document."""
        with self._naming_failures(), self.path.open("rb") as self._file:
            if not self._is_text and self._file.peek(5).startswith(b"PAR1\x15"):
                yield from self._parquet()
                return
            # Invalid bytes pass here, so that their line can be named.
            text = io.TextIOWrapper(decompressed(self._file), "utf-8-sig", "surrogateescape")
            head = text.read(BLOCK)
            self._check_head(head)
            if not self._is_text and self._is_json(head):
                self.has_rows = True
                yield from self._json(itertools.chain(io.StringIO(head + text.readline()), text))
            else:
                yield str(self.path), self._blocks(head, text)

    @contextlib.contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError, ImportError):
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None)
            cause = cause or f"it is truncated or damaged ({describe(error)})"
            raise InputError(f"cannot read {self.path}: {cause}") from error

    def _check_head(self, head: str) -> None:
        if head.startswith("version https://git-lfs.github.com/spec/"):
            raise InputError(f"{self.path} is a Git LFS pointer; `git lfs pull` fetches the data")
        # UTF-16 and the header of a tar archive may be valid UTF-8, but are full of zeros.
        if head.count("\0", 0, 512) * 10 > min(len(head), 512):
            raise InputError(f"{self.path} {NOT_UTF8}")

    def _is_json(self, head: str) -> bool:
        suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]}
        if re.match(r'\s*\[\s*\{\s*"', head) or (".json" in suffixes and re.match(r"\s*\[", head)):
            raise InputError(
                f"{self.path} is a JSON array, not JSON lines; `jq -c '.[]'` converts it, "
                f"and {AS_TEXT}"
            )
        if re.match(r'\s*\{ *\n\s*"', head):
            raise InputError(
                f"{self.path} is JSON with an object over several lines, not JSON lines; "
                f"`jq -c .` converts it, and {AS_TEXT}"
            )
        # A bad first row must not turn the rest into text.
        has_row = re.match(r"""\s*\{\s*["'}]|\s*.*\n\s*\{".*\}\s*\n\s*\{".*\}""", head)
        return bool(has_row or suffixes & {".jsonl", ".ndjson"})

    def _blocks(self, block: str, text: io.TextIOBase) -> Iterator[str]:
        line = 1
        with self._naming_failures():
            while block:
                if (place := first_invalid(block)) is not None:
                    line += block.count("\n", 0, place)
                    raise InputError(f"{self.path}:{line}: the text {NOT_UTF8}")
                line += block.count("\n")
                yield block
                block = text.read(BLOCK)

    def _json(self, lines: Iterable[str]) -> Iterator[Document]:
        try:
            yield from self._rows(lines)
        except InputError as error:
            if self._has_good_row:
                raise
            raise InputError(f"{error}. If it has no rows, {AS_TEXT}") from error

    def _rows(self, lines: Iterable[str]) -> Iterator[Document]:
        for number, line in enumerate(lines, 1):
            where = f"{self.path}:{number}"
            if first_invalid(line) is not None:
                raise InputError(f"{where}: the text {NOT_UTF8}")
            line = line.removeprefix("\ufeff")  # Files that were joined keep their marks.
            if not line or line.isspace():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = str(error).partition(": line ")[0].removesuffix(" at")
                if isinstance(error, json.JSONDecodeError):
                    cause += f" at column {error.pos + 1}"
                if not line.endswith("\n"):
                    cause += "; the file may be truncated"
                raise InputError(f"{where}: expected a JSON object: {cause}") from error
            yield self._document(where, row)
            self._has_good_row = True

    def _parquet(self) -> Iterator[Document]:
        require("pyarrow")
        import pyarrow.parquet

        self.has_rows = True
        # Without these options, a whole row group is read into memory.
        table = pyarrow.parquet.ParquetFile(self._file, buffer_size=1 << 20, pre_buffer=False)
        names = table.schema_arrow.names
        columns = [name for name in names if name == self.field or name in CHAT_KEYS]
        if not {self.field, "messages"} & {*names} and not {"prompt", "completion"} <= {*names}:
            raise InputError(f"{self.path}: expected columns with {wanted(self.field, names)}")
        batches = table.iter_batches(PARQUET_ROWS, columns=columns, use_threads=False)
        total = table.metadata.num_rows
        for number, row in enumerate((row for rows in batches for row in rows.to_pylist()), 1):
            self._share_of_rows = number / total
            yield self._document(f"{self.path}: row {number}", row)

    def _document(self, where: str, row: Any) -> Document:
        try:
            content = content_of(row, self.field)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        if isinstance(content, str) and self.field not in CHAT_KEYS and has_chat(row):
            self.first_with_both = self.first_with_both or where
        return where, content
