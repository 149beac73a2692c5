"""Times Braid and PyTorch in turn, and prints tables.

Run it with a Python that has torch, after scripts/build.sh:

    python scripts/compare.py [--only NAME] [--threads 2] [--rounds 3]

`transformers` needs that package, and without bf16 units it takes hours. `package` needs braid_mhc.
Those two run only if they are asked for.
"""

import argparse
import configparser
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BRAID = [os.environ.get("BRAID_BIN", str(ROOT / "build/bin/braid")), "bench"]
PYTORCH = [sys.executable, "-B", ROOT / "scripts/reference/bench.py"]
# Without these, page faults make PyTorch look several times slower than it is.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}
MODES = {"eager": [], "compiled": ["--compile"]}

# Tokens, channels, and whether PyTorch runs too.
SHAPES = [
    (1024, 3584, True),
    (2048, 3584, False),
    (4096, 3584, True),
    (20480, 3584, False),
    (1024, 768, True),
    (20480, 768, False),
    (1024, 5000, True),
    (20480, 5000, False),
]
REAL_SHAPES = [ROOT / "configs/real.ini", ROOT / "configs/wide.ini"]
# What differs between the residual forms.
RESIDUAL_OPS = ("mhc", "mhc_backward", "rms_norm", "rms_norm_backward", "add")
OPS = [op + way for op in ("pre", "post", "shifted") for way in ("", "_backward")]


def run(*command: object) -> list[dict[str, Any]]:
    """Runs a benchmark, and returns the JSON objects that it prints."""
    words = [str(word) for word in command]
    print(" ".join(words), file=sys.stderr)
    output = subprocess.check_output(words, env=os.environ | ALLOCATOR, text=True)
    # Gloo greets on standard output.
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


class Samples:
    """Measurements by name, over the rounds."""

    def __init__(self) -> None:
        self.values: dict[tuple[object, ...], list[float]] = defaultdict(list)

    def add(self, value: float, *name: object) -> None:
        self.values[name].append(value)

    def median(self, *name: object) -> float:
        return statistics.median(self.values[name])


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |", flush=True)


def describe_machine(threads: int) -> str:
    smallest = ["kernels", "--tokens=1", "--milliseconds=0", f"--threads={threads}"]
    return subprocess.check_output([*BRAID, *smallest], text=True).splitlines()[0]


def compare_kernels(threads: int, rounds: int) -> None:
    samples = Samples()
    for _ in range(rounds):
        for tokens, hidden, with_peer in SHAPES:
            shape = ["--tokens", tokens, "--hidden", hidden, "--threads", threads]
            for row in run(*BRAID, "kernels", *shape, "--milliseconds", 500, "--json"):
                samples.add(row["ms"], tokens, hidden, row["op"], "braid")
                samples.add(row["ms"] / row["floor_ms"], tokens, hidden, row["op"], "floors")
            for mode, flags in MODES.items() if with_peer else ():
                for row in run(*PYTORCH, "kernels", *shape, "--repeats", 3, *flags):
                    samples.add(row["ms"], tokens, hidden, row["op"], mode)

    def against_floor(*name: object) -> str:
        return f"{samples.median(*name, 'braid'):.1f} ({samples.median(*name, 'floors'):.2f})"

    def against_peer(*name: object) -> str:
        best = min(samples.median(*name, mode) for mode in MODES)
        return f"{best / samples.median(*name, 'braid'):.1f}"

    header = ["Tokens", "Channels", *(f"`{op}`" for op in OPS)]
    print_table(
        "Milliseconds, and in brackets the time over the floor:",
        header,
        ([f"{t:,}", f"{d:,}", *(against_floor(t, d, op) for op in OPS)] for t, d, _ in SHAPES),
    )
    print_table(
        "How many times as fast as the better of eager and compiled PyTorch:",
        header,
        ([f"{t:,}", f"{d:,}", *(against_peer(t, d, op) for op in OPS)] for t, d, p in SHAPES if p),
    )


def compare_step(threads: int, rounds: int) -> None:
    config = ROOT / "configs/speed.ini"
    peer = [*PYTORCH, "step", "--config", config, "--threads", threads, "--repeats", 3]
    samples = Samples()
    for _ in range(rounds):
        for residual in ("plain", "mhc"):
            rows = run(*BRAID, "step", config, f"--train.threads={threads}", "--rounds=7", "--json")
            for row in rows:
                samples.add(row["ms"], row["what"], "braid")
                samples.add(row["ms"] / rows[0]["ms"], row["what"], "plain")
                samples.add(row["ms"] / rows[-1]["ms"], row["what"], "products")
                samples.add(row["share_of_peak"], row["what"], "peak")
            for mode, flags in MODES.items():
                samples.add(run(*peer, "--residual", residual, *flags)[0]["ms"], residual, mode)

    def cells(what: str) -> list[str]:
        ms = samples.median(what, "braid")
        ratios = [f"{samples.median(what, base):.3f}" for base in ("plain", "products")]
        own = [what, f"{ms:.0f}", *ratios, f"{samples.median(what, 'peak'):.0%}"]
        if what not in ("plain", "mhc"):
            return [*own, "", "", ""]
        peers = [samples.median(what, mode) for mode in MODES]
        return [*own, *(f"{peer:.0f}" for peer in peers), f"{min(peers) / ms:.2f}"]

    header = ["Step", "ms", "Over plain", "Over matmuls", "Of FMA peak"]
    print_table(
        "A step of configs/speed.ini:",
        [*header, "PyTorch eager, ms", "Compiled, ms", "Speed-up"],
        map(cells, ("plain", "mhc", "mhc-shifted", "mhc-lite", "mhc, geglu", "products")),
    )


def traced_step(config: Path, threads: int, *flags: str) -> dict[str, float]:
    """The mean of two steps after the first: `step` and each op in ms, and the step's `flops`."""
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"--run.dir={folder}", f"--train.threads={threads}", "--run.trace=2-3"]
        run(BRAID[0], "train", config, *settings, "--train.steps=3", *flags)
        steps = list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))
        trace = json.loads(Path(folder, "trace.json").read_text())
    times: dict[str, float] = defaultdict(float)
    for event in trace["traceEvents"]:
        times[event["name"]] += event.get("dur", 0) / 2e3
    times["step"] = 1e3 * statistics.mean(step["step_seconds"] for step in steps[1:])
    times["flops"] = steps[0]["flops"]
    return times


def layer_flops(config: Path) -> float:
    """Those of the three matmuls with each matrix of a dense model's layers, in one step."""
    ini = configparser.ConfigParser()
    ini.read(config)
    size = partial(ini.getint, "model")
    keys = size("hidden") * size("kv_heads") // size("heads")
    weights = size("layers") * size("hidden") * (2 * size("hidden") + 2 * keys + 3 * size("ffn"))
    return 6 * weights * ini.getint("train", "global_batch") * ini.getint("data", "seq_len")


def compare_efficiency(threads: int, rounds: int) -> None:
    """Each ratio is of times within one run, so that the machine's noise mostly cancels."""
    samples = Samples()
    cases = [(config, dtype) for config in REAL_SHAPES for dtype in ("bf16", "f32")]
    for _ in range(rounds):
        for config, dtype in cases:
            for form in ("plain", "mhc"):
                flags = f"--model.dtype={dtype}", f"--model.residual={form}"
                ms = traced_step(config, threads, *flags)
                matmuls = ms["linear"] + ms["linear_dx"] + ms["linear_dw"]
                rate = layer_flops(config) / matmuls
                residual = sum(ms[op] for op in RESIDUAL_OPS)
                samples.add(ms["step"], config, dtype, form, "ms")
                samples.add(rate / 1e6, config, dtype, form, "rate")
                samples.add(ms["step"] * rate / ms["flops"], config, dtype, form, "over")
                samples.add(residual / (ms["step"] - residual), config, dtype, form, "residual")

    def cells(case: tuple[Path, str]) -> list[str]:
        plain, mhc = (partial(samples.median, *case, form) for form in ("plain", "mhc"))
        cost = (1 + mhc("residual")) / (1 + plain("residual")) - 1
        own = f"{plain('ms'):.0f}", f"{plain('rate'):.0f}", f"{plain('over'):.2f}"
        return [f"`{case[0].name}`", case[1], *own, f"{mhc('over'):.2f}", f"{cost:.1%}"]

    header = ["Config", "Type", "`plain`, ms", "Layers' matmuls, GFLOP/s"]
    header += ["Over its FLOPs at that rate", "With `mhc`", "mHC adds"]
    print_table("A step of real shapes:", header, map(cells, cases))


def compare_transformers(threads: int, rounds: int) -> None:
    samples = Samples()
    for _ in range(rounds):
        for config in REAL_SHAPES:
            peer = [*PYTORCH, "llama", "--config", config, "--threads", threads, "--repeats", 2]
            for (mode, flags), form in zip(MODES.items(), ("plain", "mhc")):
                ms = traced_step(config, threads, f"--model.residual={form}")["step"]
                samples.add(ms, config, form)
                samples.add(run(*peer, *flags)[0]["ms"], config, mode)

    def cells(config: Path) -> list[str]:
        times = [samples.median(config, name) for name in ("plain", "mhc", *MODES)]
        ratios = times[2] / times[0], *(min(times[2:]) / own for own in times[:2])
        return [f"`{config.name}`", *(f"{ms:.0f}" for ms in times), *(f"{r:.2f}" for r in ratios)]

    header = ["Config", "`plain`, ms", "`mhc`, ms", "transformers, ms", "Compiled, ms"]
    header += ["Speed-up over eager", "Over the better", "With `mhc`"]
    print_table("A step in bf16:", header, map(cells, REAL_SHAPES))


def compare_package(threads: int, rounds: int) -> None:
    step = [*PYTORCH, "step", "--config", ROOT / "configs/speed.ini", "--threads", threads]
    forms = ("plain", "mhc", "mhc-shifted")
    samples = Samples()
    for _ in range(rounds):
        for row in run(*BRAID, "kernels", "--threads", threads, "--milliseconds", 500, "--json"):
            samples.add(row["ms"], row["op"], "braid")
        for row in run(*PYTORCH, "kernels", "--threads", threads, "--repeats", 25, "--braid"):
            samples.add(row["ms"], row["op"], "python")
        for form in forms:
            samples.add(run(*step, "--residual", form, "--repeats", 3, "--braid")[0]["ms"], form)

    ratios = [samples.median(op, "python") / samples.median(op, "braid") for op in OPS]
    print_table(
        "From Python, over the time in `braid bench kernels`:",
        [f"`{op}`" for op in OPS],
        [[f"{ratio:.2f}" for ratio in ratios]],
    )
    times = {form: samples.median(form) for form in forms}
    print_table(
        "A step of configs/speed.ini in eager PyTorch, with braid_mhc:",
        ["Step", "ms", "Over plain"],
        ([form, f"{ms:.0f}", f"{ms / times['plain']:.3f}"] for form, ms in times.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only", choices=("kernels", "step", "efficiency", "transformers", "package")
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds < 1 or not Path(BRAID[0]).exists():
        parser.error("it needs at least one round, and the program that scripts/build.sh makes")
    print(describe_machine(args.threads))
    if args.only == "package":
        compare_package(args.threads, args.rounds)
    if args.only == "transformers":
        compare_transformers(args.threads, args.rounds)
    if args.only in (None, "efficiency"):
        compare_efficiency(args.threads, args.rounds)
    if args.only in (None, "kernels"):
        compare_kernels(args.threads, args.rounds)
    if args.only in (None, "step"):
        compare_step(args.threads, args.rounds)


if __name__ == "__main__":
    main()
