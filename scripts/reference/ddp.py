"""Times a step of the reference model under DistributedDataParallel on Gloo, over loopback.

    python ddp.py CONFIG [--ranks 2] [--compile]

Each rank has one thread. It prints one JSON object.
"""

import argparse
import configparser
import json
import os
import tempfile
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import Tensor

import model
from bench import median_ms


class Reference(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, m: model.Model) -> None:
        super().__init__()
        self.m = m
        self.names = list(model.shapes(m))
        self.weights = torch.nn.ParameterList(
            torch.ones(shape) if name.endswith("norm.weight") else 0.02 * torch.randn(shape)
            for name, shape in model.shapes(m).items()
        )

    def params(self) -> model.Params:
        return dict(zip(self.names, self.weights))

    def forward(self, window: Tensor) -> Tensor:
        return model.loss(self.params(), self.m, window)


def time_rank(rank: int, args: argparse.Namespace, folder: str) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=args.ranks)
    ini = configparser.ConfigParser()
    ini.read(args.config)
    keys = ("vocab", "layers", "hidden", "heads", "kv_heads", "ffn", "streams")
    sizes: dict[str, Any] = {key: ini.getint("model", key) for key in keys}
    reference = Reference(model.Model(ini["model"]["residual"], **sizes))
    loss = torch.nn.parallel.DistributedDataParallel(reference, gradient_as_bucket_view=True)
    if args.compile:
        loss = torch.compile(loss)
    optimizer = model.adamw(reference.params(), model.Optim(lr=1e-4))
    sequences = ini.getint("train", "global_batch") // args.ranks
    window = torch.randint(sizes["vocab"], (sequences, ini.getint("data", "seq_len") + 1))

    def step() -> None:
        optimizer.zero_grad()
        loss(window).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()

    step()  # The second step still rebuilds the buckets.
    ms = median_ms(step, args.repeats)
    if rank == 0:
        print(json.dumps({"ms": ms}))
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(time_rank, (args, folder), args.ranks)


if __name__ == "__main__":
    main()
