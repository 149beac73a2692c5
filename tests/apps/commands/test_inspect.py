"""The tensors that `braid inspect` expects. Usage: test_inspect.py BRAID [TEST...]"""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))
import runs  # noqa: E402

BRAID = str(Path(sys.argv[1]).resolve())


def inspect(path):
    done = subprocess.run([BRAID, "inspect", path, "--json"], capture_output=True, text=True)
    faults = json.loads(done.stdout)["faults"]
    assert done.returncode == (2 if faults else 0), done
    return sorted(faults), done.stderr


def test_each_missing_tensor_is_named(_):
    flags = "--train.init=", "--optim.name=muon", "--train.freeze=embed*", "--moe.experts=2"
    saved = runs.Run(BRAID, "run", *flags, "--moe.bias_rate=0.01").train().checkpoint(8)
    subprocess.check_call([BRAID, "average", saved, "--output", "mean.h5"])
    for path, groups in ((saved, {"params", "optim"}), ("mean.h5", {"params"})):
        assert inspect(path) == ([], "")
        with h5py.File(path, "r+") as file:
            assert set(file) == groups
            names = []
            file.visit(names.append)
            tensors = [name for name in names if isinstance(file[name], h5py.Dataset)]
            for name in tensors:
                del file[name]
        assert inspect(path)[0] == sorted(f"it has no {name}" for name in tensors)


def test_configs_of_other_releases(_):
    assert inspect(runs.ROOT / "tests/data/format-1/run") == ([], "")
    saved = runs.Run(BRAID, "run").train().checkpoint(8)
    with h5py.File(saved, "r+") as file:
        file.attrs["config"] = np.bytes_(file.attrs["config"] + b"[future]\nkey = 1\n")
    faults, warning = inspect(saved)
    assert not faults and "cannot tell whether a tensor is missing" in warning


runs.run_tests(globals())
