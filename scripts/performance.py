"""Measures this machine, and prints the tables of speed and memory in docs/performance.md.

    python scripts/performance.py [--rounds 2] [--only NAME ...]

Run it after scripts/build.sh, on an idle machine, with a Python that has torch, transformers and
braid_mhc. It uses two cores.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import compare
import scaling
from compare import PYTORCH, ROOT, Samples, print_table, run

BRAID = ROOT / "build/bin/braid"
SPEED, REAL, MIXTURE = (ROOT / f"configs/{name}.ini" for name in ("speed", "real", "speed-moe"))
MPIRUN = ["mpirun", "--allow-run-as-root", "-np", "2"]
THREADS = 2
FORMS = ("plain", "mhc", "mhc-shifted")


def train(config: Path, folder: str, *flags: str, threads: int = THREADS, ranks: int = 1) -> str:
    """Returns the log."""
    command = [str(BRAID), "train", str(config), f"--run.dir={folder}"]
    launcher = MPIRUN if ranks == 2 else []
    return subprocess.check_output(
        [*launcher, *command, f"--train.threads={threads}", *flags], text=True
    )


def times_ms(config: Path, *flags: str, threads: int = THREADS, ranks: int = 1) -> dict[str, float]:
    """The median of each time in the metrics, such as `step` or `update`, without the first step."""
    with tempfile.TemporaryDirectory() as folder:
        train(config, folder, *flags, threads=threads, ranks=ranks)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines[1:]]
    return {
        name.removesuffix("_seconds"): 1e3 * statistics.median(step[name] for step in steps)
        for name in steps[0]
        if name.endswith("_seconds")
    }


def step_ms(config: Path, *flags: str, threads: int = THREADS, ranks: int = 1) -> float:
    return times_ms(config, *flags, threads=threads, ranks=ranks)["step"]


def has_bf16_units() -> bool:
    """Without them, a step of PyTorch's in bf16 takes many minutes."""
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def transformers(rounds: int) -> None:
    if has_bf16_units():
        compare.compare_transformers(THREADS, rounds)


def experts(rounds: int) -> None:
    samples = Samples()
    dtypes = ["f32", "bf16"] if has_bf16_units() else ["f32"]
    cases = [(dtype, batch) for dtype in dtypes for batch in (8, 16)]
    for _ in range(rounds):
        for case in cases:
            dtype, batch = case
            flags = [f"--model.dtype={dtype}", f"--train.global_batch={batch}", "--train.steps=5"]
            whole = [*flags, f"--train.micro_batch={batch}"]
            samples.add(step_ms(MIXTURE, *whole), case, "mixture")
            samples.add(step_ms(MIXTURE, *whole, "--moe.experts=0"), case, "dense")
            peer = ["qwen3_moe", "--config", MIXTURE, "--dtype", dtype, "--batch", batch]
            for way in ("eager", "grouped_mm"):
                result = run(*PYTORCH, *peer, "--experts", way, "--repeats", 3)
                samples.add(result[0]["ms"], case, way)
            samples.add(step_ms(MIXTURE, *whole, threads=1), case, "one")
            samples.add(
                step_ms(MIXTURE, *whole, "--parallel.expert=2", threads=1, ranks=2), case, "two"
            )

    def cells(case: tuple[str, int]) -> list[str]:
        ms = partial(samples.median, case)
        peer = min(ms("eager"), ms("grouped_mm"))
        ratios = ms("mixture") / ms("dense"), peer / ms("mixture"), ms("one") / ms("two")
        return [case[0], f"{32 * case[1]:,}", f"{ms('mixture'):.0f}", *(f"{r:.2f}" for r in ratios)]

    header = ["Type", "Tokens for each expert", "ms", "Over dense", "Speed-up over transformers"]
    header += ["Speed-up of two expert ranks"]
    print_table("A step of configs/speed-moe.ini:", header, map(cells, cases))


def muon(rounds: int) -> None:
    matrices = 4 * (4 * [(512, 512)] + 3 * [(512, 1408)])  # Those of speed.ini.
    update_flops = sum(10 * n * n * (2 * m + n) for n, m in matrices)
    matmul_flops = sum(6 * 2048 * n * m for n, m in matrices)
    samples = Samples()
    dtypes = ("f32", "bf16")
    for _ in range(rounds):
        for dtype in dtypes:
            flags = ["--optim.name=muon", f"--model.dtype={dtype}", "--train.steps=4"]
            times = times_ms(SPEED, *flags)
            samples.add(times["update"], dtype, "ms")
            rate = update_flops / times["update"] / (matmul_flops / times["product"])
            samples.add(rate, dtype, "rate")
            one, two = (times_ms(SPEED, *flags, threads=1, ranks=ranks) for ranks in (1, 2))
            samples.add(one["update"] / (two["update"] + two["comm_wait"]), dtype, "two")

    def cells(dtype: str) -> list[str]:
        ms, rate, two = (samples.median(dtype, name) for name in ("ms", "rate", "two"))
        return [dtype, f"{ms:.0f}", f"{rate:.0%}", f"{two:.2f}"]

    header = ["Type", "ms", "Of the step's matmul rate", "Speed-up of two ranks"]
    print_table("Muon's update of configs/speed.ini:", header, map(cells, dtypes))


def frozen(rounds: int) -> None:
    samples = Samples()
    ways = {"All": "", "Mixing": "*, !*_hc.*"}
    for _ in range(rounds):
        for name, globs in ways.items():
            samples.add(step_ms(REAL, f"--train.freeze={globs}", "--train.steps=3"), name)

    def cells(name: str) -> list[str]:
        plan = run(BRAID, "plan", REAL, "--json", f"--train.freeze={ways[name]}")[0]
        state = plan["peak_bytes"] - plan["arena_bytes"]
        sizes = (f"{size / 2**20:,.0f}" for size in (state, plan["peak_bytes"]))
        ms = samples.median(name)
        return [name, f"{ms:.0f}", f"{ms / samples.median('All'):.2f}", *sizes]

    header = ["Trained weights", "ms", "Over all", "State, MiB", "Peak, MiB"]
    print_table("A step of configs/real.ini:", header, map(cells, ways))


def fusion(rounds: int) -> None:
    samples = Samples()
    for _ in range(5 * rounds):
        for dtype in ("f32", "bf16"):
            for row in run(BRAID, "bench", "fusion", f"--dtype={dtype}", "--json"):
                name = f"{row['op']}, {dtype}"
                samples.add(row["ms"], name, "ms")
                samples.add(row["ms"] / row["by_hand_ms"], name, "by hand")
                samples.add(row["unfused_ms"] / row["ms"], name, "unfused")
    rows: dict[str, list[str]] = {}
    for key in samples.values:
        rows.setdefault(str(key[0]), [str(key[0])]).append(f"{samples.median(*key):.2f}")
    header = ["Pass", "ms", "Over the hand-written kernel", "Speed-up over unfused"]
    print_table("Fused primitives:", header, rows.values())


def attention(rounds: int) -> None:
    samples = Samples()
    lengths = (512, 1024, 2048, 4096)
    for _ in range(3 * rounds):
        for length in lengths:
            flags = [f"--seq-len={length}", f"--threads={THREADS}", "--json"]
            rows = run(BRAID, "bench", "attention", *flags)
            causal, *masked = (row["forward_ms"] + row["backward_ms"] for row in rows)
            samples.add(causal, length, "causal")
            for row, ms in zip(rows[1:], masked):
                samples.add(ms / causal, length, row["mask"])
    masks = [row["mask"] for row in rows[1:]]

    def cells(length: int) -> list[str]:
        ratios = (f"{samples.median(length, mask):.2f}" for mask in masks)
        return [f"{length:,}", f"{samples.median(length, 'causal'):.0f}", *ratios]

    header = ["Sequence", "Causal, ms", *(mask.capitalize() for mask in masks)]
    print_table("Attention's time, over that of causal attention:", header, map(cells, lengths))


def collectives(rounds: int) -> None:
    devices = [
        {"device_id": i, "rank_id": i, "device_ip": "127.0.0.1", "backup_device_ip": "127.0.0.2"}
        for i in "01"
    ]
    servers = [{"server_id": device["rank_id"], "device": [device]} for device in devices]
    over_tcp = [
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "tcp,self",
        "--mca",
        "btl_tcp_if_include",
        "lo",
    ]
    bench = [BRAID, "bench", "comm", "-b", "4K", "-e", "16M", "-f", "64", "--json"]
    samples = Samples()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "ranks.json")
        table.write_text(
            json.dumps({"status": "completed", "version": "1.2", "server_list": servers})
        )
        for _ in range(rounds):
            for link, rows in (
                ("shared", run(*MPIRUN, *bench)),
                ("tcp", run(*MPIRUN, *over_tcp, *bench, f"--comm.rank_table={table}")),
            ):
                for index, row in enumerate(row for row in rows if row["op"] != "barrier"):
                    samples.add(row["mpi_us"] / row["us"], row["op"], link, index % 3)
    cells: dict[str, list[str]] = {}
    for key in samples.values:
        cells.setdefault(str(key[0]), [f"`{key[0]}`"]).append(f"{samples.median(*key):.2f}")
    header = ["Collective", "4 KiB", "256 KiB", "16 MiB", "TCP, 4 KiB", "256 KiB", "16 MiB"]
    print_table("The speed-up over Open MPI:", header, cells.values())


def checkpoints(rounds: int) -> None:
    samples = Samples()
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--train.steps=8", "--checkpoint.every=2"]
            log = train(SPEED, folder, *flags, "--train.stop_after=6")
            saves = re.findall(r"in ([\d.]+) s, for which training waited ([\d.]+) s", log)
            file = max(Path(folder, "checkpoints").iterdir())
            content = file.read_bytes()
            start = time.perf_counter()
            with open(Path(folder, "copy"), "wb", buffering=0) as copy:
                copy.write(content)
                os.fsync(copy.fileno())
            plain_seconds = time.perf_counter() - start
            with file.open("rb") as cached:
                os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            read_seconds = re.findall(r"read in ([\d.]+) s", train(SPEED, folder, *flags))[0]
        for name, seconds in (
            ("Writing, with the cores idle", saves[-1][0]),
            ("Writing beside training", saves[0][0]),
            ("A plain write and `fsync`", plain_seconds),
            ("Reading, from outside the cache", read_seconds),
        ):
            samples.add(len(content) / 1e6 / float(seconds), name)
    rows = ([str(key[0]), f"{samples.median(*key):.0f}"] for key in samples.values)
    print_table("A checkpoint of configs/speed.ini:", ["Work", "MB/s"], rows)


def arenas(_rounds: int) -> None:
    def mebibytes(mode: str, form: str) -> str:
        flags = [f"--memory.recompute={mode}", f"--model.residual={form}", "--model.layers=16"]
        plan = run(BRAID, "plan", SPEED, "--json", f"--train.threads={THREADS}", *flags)[0]
        return f"{plan['arena_bytes'] / 2**20:,.0f}"

    print_table(
        "The arena of configs/speed.ini with 16 layers, in MiB:",
        ["`memory.recompute`", *(f"`{form}`" for form in FORMS)],
        ([f"`{m}`", *(mebibytes(m, form) for form in FORMS)] for m in ("none", "mhc", "full")),
    )


TABLES: dict[str, Callable[[int], None]] = {
    "step": partial(compare.compare_step, THREADS),
    "transformers": transformers,
    "efficiency": partial(compare.compare_efficiency, THREADS),
    "layouts": partial(scaling.compare_layouts, list(scaling.LAYOUTS), True),
    "experts": experts,
    "muon": muon,
    "frozen": frozen,
    "checkpoints": checkpoints,
    "kernels": partial(compare.compare_kernels, THREADS),
    "package": partial(compare.compare_package, THREADS),
    "fusion": fusion,
    "attention": attention,
    "collectives": collectives,
    "memory": arenas,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=list(TABLES), default=list(TABLES))
    args = parser.parse_args()
    if args.rounds < 1 or not BRAID.exists():
        parser.error("it needs at least one round, and the program that scripts/build.sh makes")
    print(compare.describe_machine(THREADS))
    for name in args.only:
        TABLES[name](args.rounds)


if __name__ == "__main__":
    main()
