"""Times configs/speed.ini on two hosts that are network namespaces, with a slow link between them.

    sudo python scripts/bench_network.py [--rounds 3]

It needs what tests/rigs/hosts.sh does, and tc. Each host has one rank of one thread.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from compare import ROOT, Samples, print_table, run

BRAID = ROOT / "build/bin/braid"
CONFIG = ROOT / "configs/speed.ini"
RIG = ROOT / "tests/rigs/hosts.sh"
COMMON = ["--train.threads=1", "--train.steps=5"]
PIPELINE = ["--parallel.pipeline=2", "--train.micro_batch=1"]
ZERO_BUBBLE, SLACK = "--parallel.schedule=zero-bubble", "--parallel.slack=1"
LAYOUTS = {
    "data": [],
    "tensor": ["--parallel.tensor=2"],
    "context": ["--parallel.context=2"],
    "1f1b": PIPELINE,
    "1f1b, slack 1": [*PIPELINE, SLACK],
    "interleaved": [*PIPELINE, "--parallel.schedule=interleaved"],
    "zero-bubble": [*PIPELINE, ZERO_BUBBLE],
    "zero-bubble, slack 1": [*PIPELINE, ZERO_BUBBLE, SLACK],
}
PAYLOAD = 1448 / 1514  # Of an Ethernet frame.


def step(flags: list[str]) -> dict[str, float]:
    """The medians of the steps after the first."""
    with tempfile.TemporaryDirectory() as folder:
        run(RIG, "mpirun", 1, BRAID, "train", CONFIG, f"--run.dir={folder}", *COMMON, *flags)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines[1:]]
    keys = "step_seconds", "comm_wait_seconds"
    return {key: statistics.median(one[key] for one in steps) for key in keys}


def plan(flags: list[str], *machine: str) -> dict[str, Any]:
    words = "--json", "--ranks=2", *machine, *COMMON, *flags
    return run(BRAID, "plan", CONFIG, *words)[0]


def compare_links(rounds: int) -> None:
    # On the slow link, a transfer takes a quarter of a stage's time for a micro-batch.
    fast, planned = step(PIPELINE), plan(PIPELINE)
    computing = fast["step_seconds"] - fast["comm_wait_seconds"]
    bytes_per_s = 4 * planned["sent_bytes_per_step"] / computing
    machine = "--ranks-per-node=1", f"--bandwidth={bytes_per_s:.0f}", "--latency=5e-5"
    samples = Samples()
    for _ in range(rounds):
        for name, flags in LAYOUTS.items():
            for link, rate in ("fast", "off"), ("slow", f"{8 * bytes_per_s / PAYLOAD:.0f}"):
                run(RIG, "shape", rate)
                samples.add(step(flags)["step_seconds"], name, link)
            samples.add(plan(flags, *machine)["step_seconds"], name, "planned")

    def cells(name: str) -> list[str]:
        fast, slow, planned = (samples.median(name, key) for key in ("fast", "slow", "planned"))
        times = f"{1e3 * fast:.0f}", f"{1e3 * slow:.0f}"
        return [name, *times, f"{slow / fast:.2f}", f"{planned / slow:.2f}"]

    header = ["Layout", "Fast link, ms", "Slow link, ms", "Slow over fast", "Planned over slow"]
    print_table(f"A step, at {bytes_per_s / 1e6:.0f} MB/s:", header, map(cells, LAYOUTS))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    os.environ["RIG_NAME"] = f"braid{os.getpid()}"
    try:
        subprocess.check_call([RIG, "up"])
        compare_links(rounds)
    finally:
        subprocess.check_call([RIG, "down"])


if __name__ == "__main__":
    main()
