"""What `braid` runs; hf/python_helper.cpp is the other end.

command TOKENIZER OUTPUT FIELD FORMAT WORKERS INPUT...   is `braid tokenize`
each TOKENIZER OUTPUT INPUT...                           answers with `job.run_each`
codec TOKENIZER                                          answers calls of a Codec's methods
"""

import json
import os
import select
import signal
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

# The package's own modules must not hide others of the same name.
PACKAGE = Path(__file__).resolve().parent
sys.path = [str(PACKAGE.parent), *(entry for entry in sys.path if entry != str(PACKAGE))]

from braid_tokenize.errors import InputError, describe, require  # noqa: E402


def tokenize(arguments: list[str]) -> None:
    require("numpy", "transformers")
    from braid_tokenize.job import run

    tokenizer, output, field, form, workers, *inputs = arguments
    run(inputs, tokenizer, Path(output), field, int(workers), form)


def command(arguments: list[str]) -> int:
    # The folder is fit to go on from at every moment, so an interruption needs no cleaning up.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        tokenize(arguments)
    except BaseException as error:  # A panic in the tokenizers library is no Exception.
        print(f"braid: {describe(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def end_with_parent() -> None:
    hang_up = select.poll()
    hang_up.register(sys.stdin, 0)
    hang_up.poll()
    os._exit(1)


def answer(parent: TextIO, **reply: Any) -> None:
    print(json.dumps(reply), file=parent, flush=True)


def serve_codec(folder: str, parent: TextIO) -> None:
    from braid_tokenize.codec import Codec

    codec = Codec(folder)
    for line in sys.stdin.buffer:
        method, *arguments = json.loads(line)
        try:
            answer(parent, result=getattr(codec, method)(*arguments))
        except InputError as error:
            answer(parent, error=describe(error))


def serve(mode: str, arguments: list[str]) -> int:
    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints is no answer.
    try:
        require("numpy", "transformers")
        if mode == "codec":
            serve_codec(arguments[0], parent)
        else:
            from braid_tokenize.job import run_each

            answer(parent, result=run_each(arguments[2:], arguments[0], Path(arguments[1])))
    except BaseException as error:
        answer(parent, error=describe(error))
    return 0


if __name__ == "__main__":
    sys.exit(
        command(sys.argv[2:]) if sys.argv[1] == "command" else serve(sys.argv[1], sys.argv[2:])
    )
