#!/usr/bin/env python3
"""Times greedy `braid generate` on a Hugging Face folder, by turns with transformers' `generate`.

Both work in f32, and must give the same tokens. From each time is taken that of a call for one
token, which leaves out the loading and the prompt.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers


def timed(call: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    start = time.monotonic()
    result = call(*arguments)
    return time.monotonic() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--prompt", default="Once upon a time, in a village by the sea,")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--braid", default="build/bin/braid")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    ids = transformers.AutoTokenizer.from_pretrained(arguments.folder)(arguments.prompt).input_ids
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.folder, dtype=torch.float32
    )

    def braid(tokens: int) -> list[int]:
        words = [arguments.braid, "generate", arguments.folder, f"--prompt-ids={ids}"]
        words += [f"--tokens={tokens}", "--temperature=0", f"--train.threads={arguments.threads}"]
        return [int(word) for word in subprocess.check_output(words).split()]

    def peer(tokens: int) -> list[int]:
        options = {"max_new_tokens": tokens, "do_sample": False, "eos_token_id": None}
        return list(model.generate(torch.tensor([ids]), **options)[0].tolist())

    seconds: dict[str, list[float]] = {"braid": [], "transformers": []}
    for _ in range(arguments.rounds):
        samples = []
        for name, way in zip(seconds, (braid, peer), strict=True):
            first, _sample = timed(way, 1)
            whole, sample = timed(way, arguments.tokens + 1)
            seconds[name].append(whole - first)
            samples.append(sample)
        if samples[0] != samples[1]:
            sys.exit(f"the tokens differ:\n{samples[0]}\n{samples[1]}")
    for name, times in seconds.items():
        print(f"{name:13} {arguments.tokens / statistics.median(times):6.1f} tokens/s")


if __name__ == "__main__":
    main()
