"""Times Braid and its peers in turn on one GPU, in bf16, and prints tables.

Run it with a Python that has torch, after scripts/build.sh:

    python scripts/compare_gpu.py boundary [--tokens 16384] [--hidden 4096]
    python scripts/compare_gpu.py step [--config configs/speed-gpu.ini]
    python scripts/compare_gpu.py profile [--config configs/speed-gpu.ini]   # Braid's time by op

Liger's kernels and braid_mhc are timed where they can be imported. A peer that fails is named, the
others go on, and the exit status is 1. With --device cuda-emulated, PyTorch runs on the CPU, which
only rehearses the script.
"""

import argparse
import configparser
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compare import BRAID, ROOT, Samples, print_table, run, traced_step

sys.path.append(str(ROOT / "scripts/reference"))
import gpu_peer  # noqa: E402
import model  # noqa: E402

# NVIDIA's figures for dense bf16, in TFLOP/s. Published shares of the peak are shares of these.
PEAKS = {"H100 80GB HBM3": 989.4, "H100 PCIe": 756.0, "H200": 989.4, "A100": 312.0}
OPTIONAL_PACKAGES = ("liger_kernel", "triton", "braid_mhc")

Work = Callable[[], Any]


class Peers:
    """The works of PyTorch that are timed in each round."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.works: dict[str, Work] = {}
        self.absent: dict[str, str] = {}
        self.has_failed = False

    def add(self, name: str, make: Callable[[], Work]) -> None:
        """Makes the work, and runs it once, which compiles it."""
        try:
            (work := make())()
            self.works[name] = work
        except Exception as error:  # Whatever it is, the other peers are still worth timing.
            if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_PACKAGES:
                self.absent[name] = "is not installed"
                return
            traceback.print_exc()
            self.absent[name] = f"failed with {type(error).__name__}"
            self.has_failed = True
        self.make_room()

    def time(self, samples: Samples, name: str, repeats: int, calls: int = 1) -> None:
        """With several calls between two waits, the host's launches overlap the GPU's work."""
        times = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            for _ in range(calls):
                self.works[name]()
            getattr(torch, self.device).synchronize()
            times.append(1e3 * (time.perf_counter() - start) / calls)
        samples.add(statistics.median(times[1:]), name)

    def make_room(self) -> None:
        """Braid runs as another process, which needs the memory that PyTorch has cached."""
        torch.cuda.empty_cache()

    def conclude(self, *results: str) -> None:
        absent = (f"{name} {why}" for name, why in self.absent.items())
        print(f"\nResult: {'; '.join([*results, *absent])}")


def compare_boundary(args: argparse.Namespace, peers: Peers) -> None:
    def make(mixing: Callable[[], gpu_peer.Mixing]) -> Work:
        return gpu_peer.boundary(mixing(), args.tokens, args.hidden, peers.device)

    for name, mixing in gpu_peer.MIXINGS.items():
        peers.add(name, partial(make, mixing))
    if args.rounds == 0:
        return
    shape = ["--tokens", args.tokens, "--hidden", args.hidden, "--device", args.device]
    samples = Samples()
    for _ in range(args.rounds):
        peers.make_room()
        rows = run(*BRAID, "kernels", "--boundary", *shape, "--milliseconds", 300, "--json")
        samples.add(sum(row["ms"] for row in rows), "Braid")
        samples.add(sum(1e3 * row["bytes"] / row["copy_bytes_per_s"] for row in rows), "floor")
        for name in peers.works:
            peers.time(samples, name, repeats=3, calls=10)

    floor, own = samples.median("floor"), samples.median("Braid")
    times = {name: samples.median(name) for name in ("Braid", *peers.works)}
    print_table(
        f"A boundary, forward and backward, of {args.tokens:,} x {args.hidden:,}, whose memory floor "
        f"is {floor:.3f} ms:",
        ["Kernels", "ms", "Over the floor", "Over Braid"],
        ([k, f"{ms:.3f}", f"{ms / floor:.2f}", f"{ms / own:.2f}"] for k, ms in times.items()),
    )
    peers.conclude(f"a boundary takes {own / floor:.2f} times its floor")


def attention_work(backend: SDPBackend, sizes: model.Model, tokens: torch.Tensor) -> Work:
    """Both passes of one layer's causal attention, for the micro-batch `tokens`."""
    width = sizes.hidden // sizes.heads
    q, k, v, gradient = (
        torch.randn(*tokens.shape, heads, width, dtype=torch.bfloat16, device=tokens.device)
        .transpose(1, 2)
        .requires_grad_()
        for heads in (sizes.heads, sizes.kv_heads, sizes.kv_heads, sizes.heads)
    )

    def work() -> None:
        with sdpa_kernel(backend):
            y = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=True, enable_gqa=True
            )
        torch.autograd.grad(y, (q, k, v), gradient.detach())

    return work


def compare_step(args: argparse.Namespace, peers: Peers) -> None:
    ini = configparser.ConfigParser()
    ini.read_string(args.config.read_text())
    keys = ("vocab", "layers", "hidden", "heads", "kv_heads", "ffn", "streams")
    flag = partial(ini.getboolean, "model", fallback=False)
    given: dict[str, Any] = {key: ini.getint("model", key) for key in keys}
    sizes = model.Model(tie_embeddings=flag("tie_embeddings"), **given)
    seq_len, micro_batch = ini.getint("data", "seq_len"), ini.getint("train", "micro_batch")
    shape = ini.getint("train", "global_batch"), seq_len + 1
    batch = torch.randint(sizes.vocab, shape, device=peers.device)
    trainer = gpu_peer.Trainer(sizes, flag("qkv_bias"), seq_len, peers.device)

    def make(mixing: Callable[[], gpu_peer.Mixing | None]) -> Work:
        return partial(trainer.step, batch, micro_batch, mixing())

    peers.add("PyTorch plain", partial(make, lambda: None))
    for name, mixing in gpu_peer.MIXINGS.items():
        peers.add(f"PyTorch mhc, {name}", partial(make, mixing))
    steps = list(peers.works)
    backends = {"FlashAttention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    for name in backends if peers.device == "cuda" else ["FlashAttention"]:
        peers.add(name, partial(attention_work, backends[name], sizes, batch[:micro_batch, 1:]))
    attentions = [name for name in backends if name in peers.works]
    if args.rounds == 0:
        return

    step = [*BRAID, "step", args.config, f"--train.device={args.device}", "--model.dtype=bf16"]
    step += ["--rounds=3", "--json"]
    attention = [*BRAID, "attention", "--device", args.device, "--dtype=bf16", "--json"]
    attention += [f"--tokens={micro_batch * seq_len}", f"--seq-len={seq_len}", "--milliseconds=50"]
    attention += [
        f"--hidden={sizes.hidden}",
        f"--heads={sizes.heads}",
        f"--kv-heads={sizes.kv_heads}",
    ]
    samples = Samples()
    for _ in range(args.rounds):
        peers.make_room()
        plain, mhc, _ = run(*step, "--only=mhc")
        samples.add(plain["ms"], "Braid plain")
        samples.add(mhc["ms"], "Braid mhc")
        samples.add(plain["share_of_peak"], "share")
        causal = run(*attention)[0]
        samples.add(causal["forward_ms"] + causal["backward_ms"], "Braid")
        for name in peers.works:
            peers.time(samples, name, repeats=2, calls=1 if name in steps else 20)

    times = {name: samples.median(name) for name in ("Braid plain", "Braid mhc", *steps)}
    rates = {k: (mhc if "mhc" in k else plain)["flops"] / ms / 1e9 for k, ms in times.items()}
    print_table(
        f"A step of {args.config.name}:",
        ["Step", "ms", "Tokens/s", "TFLOP/s"],
        (
            [name, f"{ms:.1f}", f"{1e3 * len(batch) * seq_len / ms:,.0f}", f"{rates[name]:.0f}"]
            for name, ms in times.items()
        ),
    )
    share = sizes.layers * len(batch) / micro_batch / times["Braid plain"]
    times |= {name: samples.median(name) for name in ("Braid", *attentions)}
    print_table(
        "Both passes of one layer's attention:",
        ["Kernels", "ms", "Would save of Braid's plain step"],
        (
            [name, f"{times[name]:.3f}", f"{(times['Braid'] - times[name]) * share:.1%}"]
            for name in ("Braid", *attentions)
        ),
    )

    results = [f"plain is at {samples.median('share'):.0%} of a large matmul"]
    if peak := args.peak or next((PEAKS[card] for card in PEAKS if card in args.card), None):
        results[0] += f" and {rates['Braid plain'] / peak:.0%} of the peak, {peak:g} TFLOP/s"
    results.append(f"mHC adds {times['Braid mhc'] / times['Braid plain'] - 1:.1%}")
    for name in ("compiled", "Liger"):
        if theirs := times.get(f"PyTorch mhc, {name}"):
            results.append(f"{theirs / times['Braid mhc']:.2f} times as fast as {name}")
    peers.conclude(*results)


def profile(args: argparse.Namespace, peers: Peers) -> None:
    flags = f"--train.device={args.device}", "--model.dtype=bf16", "--checkpoint.every=0"
    threads = len(os.sched_getaffinity(0))
    plain, mhc = (
        traced_step(args.config, threads, *flags, f"--model.residual={form}")
        for form in ("plain", "mhc")
    )
    ops = sorted((plain.keys() | mhc.keys()) - {"flops"}, key=lambda op: -max(plain[op], mhc[op]))
    print_table(
        f"A traced step of {args.config.name}, which uses no graphs, in ms:",
        ["Op", "plain", "mhc"],
        ([op, f"{plain[op]:.2f}", f"{mhc[op]:.2f}"] for op in ops if plain[op] + mhc[op] > 0),
    )
    peers.conclude(f"the costliest op is {next(op for op in ops if op != 'step')}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = {"boundary": compare_boundary, "step": compare_step, "profile": profile}
    parser.add_argument("what", choices=list(modes))
    parser.add_argument("--device", choices=("cuda", "cuda-emulated"), default="cuda")
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--hidden", type=int, default=4096)
    parser.add_argument("--config", type=Path, default=ROOT / "configs/speed-gpu.ini")
    parser.add_argument("--peak", type=float, help="the card's TFLOP/s in bf16, by its data sheet")
    parser.add_argument("--rounds", type=int, default=3, help="0 only fills the compiler's cache")
    args = parser.parse_args()
    if args.rounds < 0 or not Path(BRAID[0]).exists():
        parser.error("it needs 0 or more rounds, and the program that scripts/build.sh makes")
    # Otherwise one live tensor keeps a whole cached segment from Braid.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} sees no GPU")
    peers = Peers("cuda" if args.device == "cuda" else "cpu")
    args.card = torch.cuda.get_device_name() if args.device == "cuda" else "A rehearsal on the CPU"
    print(f"{args.card}, PyTorch {torch.__version__}")
    modes[args.what](args, peers)
    return int(peers.has_failed)


if __name__ == "__main__":
    sys.exit(main())
