"""The files that the command's words stand for, in a fixed order."""

import contextlib
import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError
from .folder import MANIFEST
from .formats import Reader

# What the hub, `datasets` and Spark put beside a data set's files.
COMPANION = re.compile(
    r"(README|LICEN[CS]E)(\.\w+)?|dataset_(infos?|dict)\.json|_SUCCESS|_(common_)?metadata", re.I
)
TABLE = re.compile(r"\.[ct]sv(\.\w+)?$", re.I)


@dataclass(slots=True)
class Input:
    path: Path
    size: int
    modified: int

    def digest(self) -> str:
        digest = hashlib.sha256()
        try:
            with self.path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        if input_at(self.path) != self:
            raise InputError(f"{self.path} changed while it was being tokenized")


def input_at(path: Path) -> Input:
    status = path.stat()
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; a pipe cannot be read twice")
    return Input(path, status.st_size, status.st_mtime_ns)


def walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Leaves out hidden names, folders of shards, and links that lead back to `above`."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above and not (path / MANIFEST).exists():
        for name in sorted(os.listdir(path)):
            if not name.startswith("."):
                yield from walk(path / name, (*above, real))


def has_rows(path: Path) -> bool:
    reader = Reader(path, "text")
    with contextlib.suppress(InputError):
        next(reader.documents(), None)
    return reader.has_rows


def expand(word: str, output: Path, is_text: bool, warn: Callable[[str], None]) -> list[Path]:
    if os.path.lexists(word) and not os.path.isdir(word):
        return [Path(word)]
    matches = [word] if os.path.isdir(word) else sorted(glob.glob(word, recursive=True))
    if not matches:
        raise InputError(f"{word}: no such file or folder")
    # A recursive glob matches both a folder and what it holds.
    found = dict.fromkeys(path for match in matches for path in walk(Path(match), (output,)))
    shards = {
        folder
        for folder in {path.parent for path in found}
        if folder.resolve().is_relative_to(output) or (folder / MANIFEST).exists()
    }
    paths = [path for path in found if path.parent not in shards]
    data = [path for path in paths if not COMPANION.fullmatch(path.name)]
    if not is_text and len(data) < len(paths) and any(map(has_rows, data)):
        names = sorted({path.name for path in paths} - {path.name for path in data})
        warn(f"{word}: leaving out {', '.join(names)}, as no part of the data")
        return data
    if not paths:
        raise InputError(f"{word} has no files to tokenize, outside folders of shards")
    return paths


def find_inputs(
    words: list[str], output: Path, is_text: bool, warn: Callable[[str], None]
) -> list[Input]:
    try:
        inputs = [
            input_at(path)
            for word in words
            for path in expand(word, output.resolve(), is_text, warn)
        ]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    if repeats := len(inputs) - len({os.path.abspath(each.path) for each in inputs}):
        warn(f"{repeats:,} of the files are repeats, and are tokenized each time")
    if table := next((each.path for each in inputs if TABLE.search(each.path.name)), None):
        warn(f"a table such as {table} is one text; only JSON lines and Parquet have rows")
    return inputs
