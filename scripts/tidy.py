"""Runs clang-tidy on every file of a build, skipping those that passed with the same text before.

python scripts/tidy.py BUILD_DIR
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "braid-tidy"
TIDY = "clang-tidy-22"
# One SIMD target is enough: all are compiled from the same source. The build's warning flags are
# for its own compiler, and clang does not know them all.
ARGUMENTS = ["--quiet", "--extra-arg=-DHWY_COMPILE_ONLY_STATIC", "--extra-arg=-Wno-error"]


def fingerprint(entry: dict[str, str]) -> str:
    """A hash of the preprocessed file, with its comments, and of the checks."""
    command = shlex.split(entry["command"])
    preprocess = [*command[: command.index("-o")], "-E", "-C", "-P", entry["file"]]
    text = subprocess.check_output(preprocess, cwd=entry["directory"])
    checks = subprocess.check_output([TIDY, *ARGUMENTS, "--dump-config", entry["file"], "--"])
    return hashlib.sha256(text.replace(bytes(ROOT), b"") + checks).hexdigest()


def passes(database: Path, entry: dict[str, str]) -> bool:
    mark = PASSED / fingerprint(entry)
    if mark.exists():
        return True
    command = [TIDY, *ARGUMENTS, "-p", str(database), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    mark.touch()
    return True


def main(build: Path) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    # The emulator's library has the CUDA back end's every source, as plain C++.
    twice = re.compile(r"/braid_cuda\.dir/|cuda_kernels\.dir/")
    entries = [entry for entry in entries if not twice.search(entry["command"])]
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(entries))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(database, entry), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
