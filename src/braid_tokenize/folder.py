"""The output folder: whose it is, and how far its job has come."""

import errno
import fcntl
import hashlib
import json
import os
from pathlib import Path
from typing import Any, BinaryIO

from .errors import InputError

MANIFEST = "braid-data.json"
INPUTS = "braid-inputs.json"  # Apart from the manifest, since it may list millions of files.
LOCK = ".braid-lock"
PARTIAL = ".braid-partial"
ELSEWHERE = "give another --output, or remove the folder"

# A file's name, size and SHA-256. Only the content must stay the same.
Record = tuple[str, int, str]


def digest_of(records: list[Record]) -> str:
    return hashlib.sha256("".join(record[2] for record in records).encode()).hexdigest()


class Folder:
    def __init__(self, path: Path) -> None:
        """Takes the folder for this job, until `close`."""
        self.path = path
        self._lock_file: BinaryIO | None = None
        try:
            path.mkdir(parents=True, exist_ok=True)
            self.manifest = self._read_manifest()
            if not self.manifest.get("complete"):
                self._lock()
                self.manifest = self._read_manifest()
        except FileExistsError as error:
            raise InputError(f"--output {path} is not a folder") from error
        except OSError as error:
            raise InputError(f"cannot use {error.filename or path}: {error.strerror}") from error

    def begin(self, job: dict[str, Any], records: list[Record], files: dict[str, bytes]) -> None:
        """Refuses a folder that another job has begun, and otherwise makes it ready for shards."""
        old = self.manifest
        tokenizer = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        job = {**job, "tokenizer": tokenizer, "inputs": digest_of(records)}
        if old.get("refused") and not old["shards"]:
            for name in old["tokenizer"].keys() - tokenizer.keys():
                if (self.path / name).resolve().is_relative_to(self.path.resolve()):
                    (self.path / name).unlink(missing_ok=True)
            old = {}
        if old:
            self._check_same(job, records)
            if old["complete"]:
                return
        self.manifest = old | job if old else {"format": 1, "complete": False, **job, "shards": []}
        self.save()
        self._replace(INPUTS, ("[" + ",\n ".join(map(json.dumps, records)) + "]\n").encode())
        for name, data in files.items():
            self._replace(name, data)

    def save(self) -> None:
        self._replace(MANIFEST, (json.dumps(self.manifest, indent=1) + "\n").encode())

    def close(self) -> None:
        if self._lock_file:
            self._lock_file.close()

    def _lock(self) -> None:
        try:
            self._lock_file = (self.path / LOCK).open("ab")
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another job is tokenizing into {self.path}") from error
        except OSError as error:
            # Some parallel file systems are mounted without locks.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise

    def _read_manifest(self) -> dict[str, Any]:
        names = sorted(set(os.listdir(self.path)) - {LOCK, PARTIAL, "lost+found"})
        if not names:
            return {}
        if MANIFEST not in names:
            raise InputError(
                f"{self.path} holds other files, such as {names[0]}; give a new or empty folder"
            )
        try:
            manifest: dict[str, Any] = json.loads((self.path / MANIFEST).read_bytes())
            keys = {"complete", "shards", "tokenizer", "field", "inputs"}
            if manifest["format"] == 1 and keys <= manifest.keys():
                return manifest
        except (ValueError, KeyError, TypeError):
            pass
        raise InputError(f"{self.path / MANIFEST} is damaged, or of another version; {ELSEWHERE}")

    def _check_same(self, job: dict[str, Any], records: list[Record]) -> None:
        old = self.manifest
        if old["tokenizer"] != job["tokenizer"]:
            name, _ = min(old["tokenizer"].items() ^ job["tokenizer"].items())
            difference = f"with another tokenizer, whose {name} differs"
        elif old["field"] != job["field"]:
            difference = f"with --field {old['field']}"
        elif (form := old.get("inputs_as", "auto")) != job["inputs_as"]:
            difference = f"with --format {form}"
        elif old["inputs"] != job["inputs"]:
            difference = self._compare_inputs(records)
        else:
            difference = ""
        if difference:
            raise InputError(f"{self.path} was made {difference}; {ELSEWHERE}")

    def _compare_inputs(self, records: list[Record]) -> str:
        try:
            old = json.loads((self.path / INPUTS).read_bytes())
        except (OSError, ValueError):
            return "from other inputs"
        if self.manifest.get("refused"):
            # A bad row may be mended. The job checks the rows before it as it passes over them.
            file = self.manifest["resume"]["position"][0]
            if len(records) > file and digest_of(records[:file]) == digest_of(old[:file]):
                return ""
        for before, now in zip(old, records):
            if before[2] != now[2] and before[0] == now[0]:
                return f"before {now[0]} changed"
            if before[2] != now[2]:
                return f"from other inputs, with {before[0]} in the place of {now[0]}"
        if len(old) > len(records):
            return f"from other inputs, which included {old[len(records)][0]}"
        if len(old) < len(records):
            return f"from other inputs, without {records[len(old)][0]}"
        return "from other inputs"

    def _replace(self, name: str, data: bytes) -> None:
        with (self.path / PARTIAL).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / PARTIAL).replace(self.path / name)
