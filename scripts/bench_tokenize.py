#!/usr/bin/env python3
"""Times `braid tokenize` on a file of JSON lines, by turns with the tokenizer's own batch calls.

Braid's time is the whole command's. The others are given their texts in memory, 1,000 at a time,
and write nothing.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from transformers import AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--braid", default="build/bin/braid")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.update(BRAID_PYTHON=sys.executable, TOKENIZERS_PARALLELISM="true")
    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    texts = [json.loads(line)["text"] for line in arguments.file.read_bytes().splitlines()]

    def braid() -> None:
        with tempfile.TemporaryDirectory() as output:
            words = ["tokenize", arguments.file, "--tokenizer", arguments.tokenizer]
            subprocess.run([arguments.braid, *words, "--output", output], check=True)

    def in_batches(call: Callable[[list[str]], object]) -> None:
        for start in range(0, len(texts), 1000):
            call(texts[start : start + 1000])

    ways: dict[str, Callable[[], None]] = {
        "braid tokenize": braid,
        "tokenizer(texts)": lambda: in_batches(lambda batch: tokenizer(batch, verbose=False)),
        "encode_batch_fast": lambda: in_batches(tokenizer.backend_tokenizer.encode_batch_fast),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(arguments.rounds):
        for name, way in ways.items():
            start = time.monotonic()
            way()
            seconds[name].append(time.monotonic() - start)
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    for name, times in seconds.items():
        each = ", ".join(f"{one:.1f}" for one in times)
        print(f"{name:18} {megabytes / statistics.median(times):6.2f} MB/s  ({each} s)")


if __name__ == "__main__":
    main()
