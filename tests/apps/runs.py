"""Starts the real program for the script tests, and reads what it wrote."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "tests/data/golden/mhc/run.ini"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


def skip(reason):
    print("SKIPPED: this test needs", reason)
    sys.exit(1 if os.environ.get("CI") == "true" else 77)


def run_tests(module):
    """Calls a module's test_* functions, or those named after BRAID on the command line, each in a
    new working directory, whose path it gets."""
    names = sys.argv[2:] or [name for name in module if name.startswith("test_")]
    assert names, "there is no test"
    for name in names:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            module[name](Path(scratch).resolve())
            os.chdir(ROOT)


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.005)


class Run:
    """A run's folder, with its log beside it, and the job that was last started on it."""

    def __init__(self, braid, folder, *flags, config=GOLDEN):
        self.braid, self.dir = braid, Path(folder)
        self.arguments = [str(config), f"--run.dir={self.dir}", "--train.threads=1", *flags]
        self.log_file = self.dir.with_suffix(".log")
        self.job = None

    def start(self, ranks=0, *flags):
        launch = [*MPIRUN, "-np", str(ranks)] if ranks else []
        with self.log_file.open("w") as log:
            command = [*launch, self.braid, "train", *self.arguments, *flags]
            self.job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        atexit.register(self.job.terminate)
        return self

    def finish(self, status=0):
        assert self.job.wait(200) == status, self.log()
        return self

    def train(self, ranks=0, *flags, status=0):
        return self.start(ranks, *flags).finish(status)

    def ranks(self):
        """The ids of the job's own processes that run Braid, in the order of their starting."""
        if self.job.args[0] == self.braid:
            return [self.job.pid]
        tasks = Path(f"/proc/{self.job.pid}/task")
        try:
            return sorted(
                int(n) for t in tasks.iterdir() for n in (t / "children").read_text().split()
            )
        except (FileNotFoundError, ProcessLookupError):
            return []

    def await_end(self):
        """Waits for all ranks to end. Open MPI's mpirun may itself hang after that."""

        def is_alive(rank):
            try:
                return Path(f"/proc/{rank}/stat").read_text().split()[2] != "Z"
            except (FileNotFoundError, ProcessLookupError):
                return False

        wait_for(lambda: not any(map(is_alive, self.ranks())), "the ranks' end", 30)
        try:
            return self.job.wait(10)
        except subprocess.TimeoutExpired:
            assert not any(map(is_alive, self.ranks()))
            self.job.kill()
            return self.job.wait()

    def reach(self, step):
        wait_for(lambda: len(self.metrics()) >= step, f"step {step}")
        return self

    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def status(self):
        return json.loads((self.dir / "status.json").read_text())

    def metrics(self):
        path = self.dir / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def checkpoint(self, step):
        return self.dir / f"checkpoints/step-{step:08}.h5"

    def saved(self):
        return sorted(int(path.stem[5:]) for path in self.dir.glob("checkpoints/*.h5"))

    def bits(self):
        """All that must equal an unbroken run's."""
        names = ("step", "loss", "grad_norm", "lr", "tokens", "valid_loss")
        bits = {"metrics": [[line.get(name) for name in names] for line in self.metrics()]}

        def keep(name, item):
            if isinstance(item, h5py.Dataset):
                bits[name] = item[()].tobytes()

        with h5py.File(self.checkpoint(self.saved()[-1])) as checkpoint:
            checkpoint.visititems(keep)
        return bits
