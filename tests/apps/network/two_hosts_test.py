"""Cuts links under a real training run, on two hosts that are network namespaces.

python two_hosts_test.py BRAID [RANDOM_CUTS]

With a number, it makes that many cuts at random times instead, and prints the pauses.
"""

import random
import shutil
import statistics
import sys
import time

import hosts
from hosts import MPI_ON_MGMT, ROOT, rig

STEPS, FAILOVER_TIMEOUT = 60, 1
FLAGS = [
    *("--data.train=synthetic", "--data.valid_fraction=0", "--model.layers=2", "--data.seq_len=16"),
    *("--train.global_batch=4", f"--train.steps={STEPS}"),
    *("--checkpoint.every=5", "--checkpoint.keep=0", f"--comm.failover_timeout={FAILOVER_TIMEOUT}"),
    *("--comm.interface=primary", "--comm.backup_interface=backup"),
]


class Run(hosts.Run):
    def __init__(self, *flags, mpi=MPI_ON_MGMT, per_host=1):
        config = ROOT / "configs/quickstart.ini"
        super().__init__(config, *FLAGS, *flags, mpi=mpi, per_host=per_host)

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

    run = Run("--comm.use_backup=0-1", "--train.steps=2", mpi=(), per_host=2).finish()
    assert "4 of 6 links protected" in run.log() and "the rest use MPI" in run.log(), run.log()
    assert "MPI itself may use the primary NIC, primary" in run.log()
    assert run.metrics()[-1]["primary_bytes"] == 0 < run.metrics()[-1]["backup_bytes"]


def test_every_axis():
    """Each kind of process group spans the hosts in one of these layouts."""
    for layout in (
        ("--parallel.zero=3",),
        ("--parallel.tensor=4",),
        ("--parallel.context=4", "--optim.name=muon"),
        ("--parallel.pipeline=4", "--parallel.schedule=zero-bubble", "--model.tie_embeddings=true"),
        ("--parallel.expert=4", "--moe.experts=4", "--moe.top_k=2", "--moe.ffn=16"),
    ):
        flags = *layout, "--train.steps=30", "--checkpoint.every=30"
        uncut = Run(*flags, per_host=2).finish()
        run = Run(*flags, per_host=2).reach(2)
        rig("cut", "primary")
        assert run.finish().result() == uncut.result(), layout
        assert run.metrics()[-1]["failovers"] > 0, layout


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
    with hosts.hosts(2):
        if len(sys.argv) > 2:
            cut_at_random(Run().finish(), int(sys.argv[2]))
        else:
            test(Run().finish())
            test_every_axis()
