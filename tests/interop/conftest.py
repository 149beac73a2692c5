import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MPIRUN = ["/usr/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np"]
os.environ["BRAID_PYTHON"] = sys.executable


@pytest.fixture(scope="session")
def braid():
    """Runs the program, and returns what it printed."""

    def run(*arguments, ranks=0, status=0):
        command = [*MPIRUN, ranks] if ranks else []
        command += [os.environ.get("BRAID_BIN", ROOT / "build/bin/braid"), *arguments]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
