"""Collectives between hosts that are network namespaces.

python many_hosts_test.py BRAID bytes|eight_hosts
"""

import json
import subprocess
import sys

import h5py
import numpy as np
from hosts import BRAID, ROOT, Run, hosts

GOLDEN = ROOT / "tests/data/golden/mhc-shifted"


def plan(config, ranks, per_host, *flags):
    words = f"--ranks={ranks}", f"--ranks-per-node={per_host}", "--flops=1e11", "--train.threads=1"
    return json.loads(subprocess.check_output([BRAID, "plan", config, "--json", *words, *flags]))


def test_bytes():
    """Half of the gradients must cross each way, and then half of the weights."""
    config, flags = ROOT / "configs/speed.ini", ("--data.seq_len=8", "--model.layers=2")
    with hosts(2):
        short, long = (
            Run(config, *flags, f"--train.steps={steps}", per_host=3).finish() for steps in (1, 5)
        )
    carried = (long.carried["primary"] - short.carried["primary"]) / 4
    least = 2 * 4 * plan(config, 6, 3, *flags)["parameters"]
    print(f"{carried / least:.3f} times the least possible bytes cross")
    assert 0.99 * least <= carried <= 1.15 * least


def test_eight_hosts():
    """64 ranks train as PyTorch does on one, and send what the plan says."""
    config = GOLDEN / "run.ini"
    layout = "--parallel.pipeline=2", "--parallel.context=2", "--parallel.tensor=2"
    flags = *layout, "--parallel.schedule=zero-bubble", "--run.trace=2", "--run.trace_ranks=9,63"
    with hosts(8), h5py.File(GOLDEN / "expected.h5") as expected:
        run = Run(config, *flags, per_host=8).finish()
        losses = [line["loss"] for line in run.metrics()]
        np.testing.assert_allclose(losses, expected["loss"], atol=1e-4, rtol=0)
        with h5py.File(run.dir / "checkpoints/step-00000008.h5") as checkpoint:
            for name, weights in expected["params"].items():
                np.testing.assert_allclose(checkpoint["params"][name], weights, atol=1e-4, rtol=0)
        planned = plan(config, 64, 8, *flags)
        for key in "sent_bytes", "crossing_bytes", "crossing_messages":
            assert {line[key] for line in run.metrics()} == {planned[f"{key}_per_step"]}, key
        events = json.loads((run.dir / "trace.json").read_text())["traceEvents"]
        assert {event["pid"] - 1 for event in events} == {9, 63}


if __name__ == "__main__":
    globals()[f"test_{sys.argv[2]}"]()
