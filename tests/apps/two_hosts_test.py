"""Cuts links under a real training run, on two hosts that are network namespaces.

python two_hosts_test.py BRAID [RANDOM_CUTS]

With a number, it makes that many cuts at random times instead, and prints the pauses.
"""

import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py

ROOT = Path(__file__).resolve().parents[2]
STEPS, FAILOVER_TIMEOUT = 60, 1
FLAGS = [
    *("--data.train=synthetic", "--data.valid_fraction=0", "--model.layers=2", "--data.seq_len=16"),
    *("--train.global_batch=4", f"--train.steps={STEPS}", "--train.threads=1"),
    *("--checkpoint.every=5", "--checkpoint.keep=0", f"--comm.failover_timeout={FAILOVER_TIMEOUT}"),
    *("--comm.interface=primary", "--comm.backup_interface=backup"),
]
RIG = ROOT / "tests/rigs/two-hosts.sh"
MPI_ON_MGMT = ("--mca", "btl_tcp_if_include", "mgmt")


def rig(*words):
    return subprocess.check_output([RIG, *words], text=True)


class Run:
    def __init__(self, *flags, mpi=MPI_ON_MGMT, ranks=2):
        self.dir = Path(tempfile.mkdtemp(dir=SCRATCH))
        self.before = {nic: int(rig("bytes", nic)) for nic in ("primary", "backup")}
        train = [BRAID, "train", ROOT / "configs/quickstart.ini", *FLAGS, f"--run.dir={self.dir}"]
        with open(self.dir / "log", "w") as log:
            command = [RIG, "mpirun", *mpi, "--oversubscribe", "-np", str(ranks), *train, *flags]
            self.job = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def log(self):
        return (self.dir / "log").read_text()

    def metrics(self):
        path = self.dir / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def reach(self, step):
        while len(self.metrics()) < step:
            assert self.job.poll() is None, self.log()
            time.sleep(0.005)
        return self

    def finish(self, status=0):
        assert self.job.wait(120) == status, self.log()
        self.carried = {nic: int(rig("bytes", nic)) - old for nic, old in self.before.items()}
        for nic in self.before:
            rig("mend", nic)
        return self

    def result(self):
        bits = {"losses": [(line["loss"], line["grad_norm"]) for line in self.metrics()]}

        def keep(name, item):
            if isinstance(item, h5py.Dataset):
                bits[name] = item[()].tobytes()

        with h5py.File(self.dir / f"checkpoints/step-{STEPS:08}.h5") as checkpoint:
            checkpoint.visititems(keep)
        return bits

    def check(self, uncut, failovers):
        assert self.result() == uncut.result()
        last, whole = self.metrics()[-1], uncut.metrics()[-1]["primary_bytes"]
        # Two data-parallel ranks have two links: the world's, and the one for gradients.
        assert last["failovers"] == self.log().count("has moved to") == 2 * failovers, self.log()
        # Not a byte more, but for those of the next step's first message.
        assert abs(last["primary_bytes"] + last["backup_bytes"] - whole) < 1000
        for nic, carried in self.carried.items():
            assert last[f"{nic}_bytes"] <= carried <= 1.2 * last[f"{nic}_bytes"] + 5e6, (
                nic,
                carried,
            )


def test(uncut):
    assert "1 of 1 link protected by a backup NIC, over TCP" in uncut.log(), uncut.log()
    assert "MPI itself" not in uncut.log()
    uncut.check(uncut, 0)
    assert uncut.carried["backup"] < 10_000  # Only a probe.

    for how in ("drop", "down"):
        run = Run().reach(8)
        rig("cut", "primary", how)
        run.finish().check(uncut, 1)
        assert "rank 0 and rank 1 fell silent on the primary NIC (10.77.1.1:" in run.log()
        assert "to 10.77.2.2:" in run.log()
        assert run.metrics()[6]["backup_bytes"] == 0 < run.metrics()[-6]["backup_bytes"]

    run = Run().reach(8)
    rig("cut", "primary")
    run.reach(len(run.metrics()) + 6)
    rig("mend", "primary")
    rig("cut", "backup")
    run.finish().check(uncut, 2)
    assert run.metrics()[-1]["primary_bytes"] > run.metrics()[-2]["primary_bytes"]

    run = Run("--comm.timeout=4").reach(8)
    rig("cut", "primary")
    rig("cut", "backup", "down")
    assert "has not heard from rank" in run.finish(status=1).log()

    run = Run("--comm.use_backup=0-1", "--train.steps=2", mpi=(), ranks=4).finish()
    assert "4 of 6 links protected" in run.log() and "the rest use MPI" in run.log(), run.log()
    assert "MPI itself may use the primary NIC, primary" in run.log()
    assert run.metrics()[-1]["primary_bytes"] == 0 < run.metrics()[-1]["backup_bytes"]


def cut_at_random(uncut, cuts):
    draws = random.Random(1)
    step_seconds = statistics.median(line["step_seconds"] for line in uncut.metrics())
    pauses = []
    for trial in range(cuts):
        run = Run().reach(draws.randint(6, STEPS - 20))
        time.sleep(draws.uniform(0, 2 * step_seconds))
        rig("cut", "primary", draws.choice(["drop", "down"]))
        try:
            run.finish().check(uncut, 1)
        except AssertionError as error:
            print(f"cut {trial} was not survived: {error}")
            continue
        pauses.append(max(line["step_seconds"] for line in run.metrics()) - step_seconds)
        shutil.rmtree(run.dir)
    print(f"{len(pauses)} of {cuts} survived, with a failover timeout of {FAILOVER_TIMEOUT} s")
    print(f"pause: median {statistics.median(pauses):.2f} s, longest {max(pauses):.2f} s")
    assert len(pauses) == cuts


if __name__ == "__main__":
    if os.geteuid() != 0 or not shutil.which("nft") or not shutil.which("ip"):
        print("SKIPPED: this test needs root, and Debian's iproute2 and nftables")
        sys.exit(1 if os.environ.get("CI") == "true" else 77)
    BRAID = Path(sys.argv[1]).resolve()
    os.environ["TWO_HOSTS_NAME"] = f"braid{os.getpid()}"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as SCRATCH:
        try:
            rig("up")
            if len(sys.argv) > 2:
                cut_at_random(Run().finish(), int(sys.argv[2]))
            else:
                test(Run().finish())
        finally:
            rig("down")
