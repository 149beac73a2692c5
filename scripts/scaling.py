"""Times configs/speed.ini on one and two ranks in each layout.

    python scripts/scaling.py [--rounds 3] [--peer] [--only NAME ...]

Every rank has one thread, and the layouts take turns. With --peer, so does PyTorch's
DistributedDataParallel; then run it with a Python that has torch.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import MODES, ROOT, Samples, print_table, run

BRAID = ROOT / "build/bin/braid"
CONFIG = ROOT / "configs/speed.ini"
ONE = "--train.micro_batch=1"
SCHEDULE = "--parallel.schedule="

# Ranks, flags, and the row that it is compared with.
LAYOUTS = {
    "one": (1, [], "one"),
    "data": (2, [], "one"),
    "tensor": (2, ["--parallel.tensor=2"], "one"),
    "context": (2, ["--parallel.context=2"], "one"),
    "zero3": (2, ["--parallel.zero=3"], "one"),
    "one-micro": (1, [ONE], "one-micro"),
    "pipeline": (2, ["--parallel.pipeline=2", ONE], "one-micro"),
    "interleaved": (2, ["--parallel.pipeline=2", SCHEDULE + "interleaved", ONE], "one-micro"),
    "zero-bubble": (2, ["--parallel.pipeline=2", SCHEDULE + "zero-bubble", ONE], "one-micro"),
    "data-micro": (2, [ONE], "one-micro"),
    "reproducible": (2, ["--train.reproducible=true", ONE], "one-micro"),
}


def time_layout(name: str, samples: Samples) -> None:
    """Adds the figures of its median step, without the first, to the samples."""
    ranks, flags, _ = LAYOUTS[name]
    flags = ["--train.threads=1", "--train.steps=4", *flags]
    planned = run(BRAID, "plan", CONFIG, "--json", f"--ranks={ranks}", *flags)[0]["step_seconds"]
    with tempfile.TemporaryDirectory() as folder:
        launch = ["mpirun", "--allow-run-as-root", "-np", str(ranks), str(BRAID), "train"]
        subprocess.check_output([*launch, str(CONFIG), f"--run.dir={folder}", *flags])
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines[1:]]
    seconds = statistics.median(step["step_seconds"] for step in steps)
    samples.add(seconds, name, "seconds")
    samples.add(statistics.median(s["comm_wait_seconds"] for s in steps) / seconds, name, "wait")
    samples.add(planned / seconds, name, "planned")


def compare_layouts(names: list[str], with_peer: bool, rounds: int) -> None:
    samples = Samples()
    for _ in range(rounds):
        for name in names:
            time_layout(name, samples)
        for mode, flags in MODES.items() if with_peer else ():
            row = run(sys.executable, "-B", ROOT / "scripts/reference/ddp.py", CONFIG, *flags)[0]
            samples.add(row["ms"] / 1e3, mode, "seconds")

    def cells(name: str) -> list[str]:
        seconds = samples.median(name, "seconds")
        row = [name, f"{1e3 * seconds:.0f}"]
        row.append(f"{samples.median(LAYOUTS[name][2], 'seconds') / seconds:.2f}")
        row += [f"{samples.median(name, 'wait'):.1%}", f"{samples.median(name, 'planned'):.2f}"]
        if with_peer:
            row.append(f"{min(samples.median(mode, 'seconds') for mode in MODES) / seconds:.2f}")
        return row

    header = ["Layout", "ms", "Speed-up", "Waiting", "Planned over measured"]
    print_table("A step:", header + ["Over PyTorch"] * with_peer, map(cells, names))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--only", nargs="+", choices=list(LAYOUTS), default=list(LAYOUTS))
    args = parser.parse_args()
    names = [n for n in LAYOUTS if any(n in (given, LAYOUTS[given][2]) for given in args.only)]
    compare_layouts(names, args.peer, args.rounds)


if __name__ == "__main__":
    main()
