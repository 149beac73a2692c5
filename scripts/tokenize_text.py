#!/usr/bin/env python3
"""Turns UTF-8 text into a .npy file of tokens, with any Hugging Face tokenizer.

Each file is a document, and so is each line's "text" in a file of JSON lines. A document ends with
the tokenizer's end-of-text token. It needs the transformers package. For large corpora and for
chats, use `braid tokenize`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from braid_tokenize.errors import InputError, describe, require  # noqa: E402
from braid_tokenize.formats import Reader  # noqa: E402
from braid_tokenize.pieces import Joiner  # noqa: E402
from braid_tokenize.tokenizer import Tokenizer  # noqa: E402
from braid_tokenize.workers import core_count, encode_pieces, pieces_of  # noqa: E402


def tokenize(files: list[Path], name: str, output: Path) -> None:
    require("transformers")
    tokenizer = Tokenizer(name)
    dtype = np.uint16 if tokenizer.vocab_size <= 1 << 16 else np.uint32
    pieces = (piece for path in files for piece in pieces_of(Reader(path, "text"), tokenizer))
    joiner = Joiner(tokenizer)
    parts = [np.zeros(0, dtype)]
    for piece in encode_pieces(tokenizer, pieces, core_count()):
        if piece.chat:
            raise InputError(
                f'{piece.where}: expected a JSON object with a "text"; `braid tokenize` takes chats'
            )
        parts.append(np.array(joiner.add(piece), dtype))
    tokens = np.concatenate(parts)
    np.save(output, tokens)
    print(f"{len(tokens):,} tokens in {output}; model.vocab is at least {tokenizer.vocab_size}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tokenizer", required=True, help="a folder, or a name on the hub")
    parser.add_argument("--output", required=True, type=Path, help="the .npy file to write")
    arguments = parser.parse_args()
    if arguments.output.suffix != ".npy":
        parser.error("--output must end in .npy")
    try:
        tokenize(arguments.files, arguments.tokenizer, arguments.output)
    except (InputError, OSError) as error:
        sys.exit(describe(error))


if __name__ == "__main__":
    main()
