"""Training runs on hosts that are network namespaces."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py

ROOT = Path(__file__).resolve().parents[3]
RIG = ROOT / "tests/rigs/hosts.sh"
MPI_ON_MGMT = ("--mca", "btl_tcp_if_include", "mgmt")
BRAID = Path(sys.argv[1]).resolve()


def rig(*words):
    return subprocess.check_output([RIG, *words], text=True)


@contextlib.contextmanager
def hosts(count):
    """Also enters a scratch folder."""
    if os.geteuid() != 0 or not shutil.which("nft") or not shutil.which("ip"):
        print("SKIPPED: this test needs root, and Debian's iproute2 and nftables")
        sys.exit(1 if os.environ.get("CI") == "true" else 77)
    os.environ["RIG_NAME"] = f"braid{os.getpid()}"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        try:
            rig("up", str(count))
            yield
        finally:
            rig("down")


class Run:
    def __init__(self, config, *flags, per_host=1, mpi=()):
        self.dir = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.before = {nic: int(rig("bytes", nic)) for nic in ("primary", "backup")}
        train = [BRAID, "train", config, f"--run.dir={self.dir}", "--train.threads=1", *flags]
        with open(self.dir / "log", "w") as log:
            command = [RIG, "mpirun", str(per_host), *mpi, *train]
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
        assert self.job.wait(240) == status, self.log()
        self.carried = {nic: int(rig("bytes", nic)) - old for nic, old in self.before.items()}
        for nic in self.before:
            rig("mend", nic)
        return self

    def result(self):
        bits = {"losses": [(line["loss"], line["grad_norm"]) for line in self.metrics()]}

        def keep(name, item):
            if isinstance(item, h5py.Dataset):
                bits[name] = item[()].tobytes()

        with h5py.File(max(self.dir.glob("checkpoints/*.h5"))) as checkpoint:
            checkpoint.visititems(keep)
        return bits
