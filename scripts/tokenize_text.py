#!/usr/bin/env python3
"""Turns UTF-8 text into a .npy file of tokens, with any Hugging Face tokenizer.

Each file is a document, and so is each line's "text" in a .jsonl file. A document ends with the
tokenizer's end-of-text token. It needs the transformers package.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

PIECE_CHARACTERS = 1 << 20


def documents(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        if path.suffix != ".jsonl":
            yield file.read()
            return
        for number, line in enumerate(file, 1):
            try:
                yield from [json.loads(line)["text"] + ""] if line.strip() else []
            except (ValueError, KeyError, TypeError):
                sys.exit(f'{path}:{number}: expected a JSON object with a "text"')


def encode(tokenizer: Any, document: str) -> Iterator[list[int]]:
    """In pieces that end at line breaks, since a tokenizer needs much memory for a long text."""
    start = 0
    while start < len(document):
        end = document.find("\n", start + PIECE_CHARACTERS) + 1 or len(document)
        piece = document[start:end]
        ids = tokenizer.encode(piece, add_special_tokens=start == 0, verbose=False)
        yield ids[:-1] if ids and ids[-1] == tokenizer.eos_token_id else ids
        start = end
    if document and tokenizer.eos_token_id is not None:
        yield [tokenizer.eos_token_id]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tokenizer", required=True, help="a folder, or a name on the hub")
    parser.add_argument("--output", required=True, type=Path, help="the .npy file to write")
    arguments = parser.parse_args()
    if arguments.output.suffix != ".npy":
        parser.error("--output must end in .npy")

    try:
        tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load the tokenizer {arguments.tokenizer}: {error}")
    dtype = np.uint16 if len(tokenizer) <= 1 << 16 else np.uint32
    pieces = [np.zeros(0, dtype)]
    for path in arguments.files:
        try:
            for document in documents(path):
                pieces += [np.array(ids, dtype) for ids in encode(tokenizer, document)]
        except (OSError, UnicodeDecodeError) as error:
            sys.exit(f"cannot read {path} as UTF-8 text: {error}")
    tokens = np.concatenate(pieces)
    np.save(arguments.output, tokens)
    print(f"{len(tokens):,} tokens in {arguments.output}; model.vocab is at least {len(tokenizer)}")


if __name__ == "__main__":
    main()
