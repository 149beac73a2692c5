"""Runs sweeps, and uses their checkpoints. Usage: sweep_test.py BRAID TEST"""

import csv
import fcntl
import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from runs import GOLDEN, ROOT, Run, wait_for

BRAID = sys.argv[1]
os.environ["OMP_NUM_THREADS"] = "1"  # Other tests run beside these.
BASE = "[model]\nlayers = 1\nhidden = 16\n[data]\ntrain = synthetic\nvalid = synthetic\nseq_len = 8"


def braid(*arguments, status=0):
    done = subprocess.run([BRAID, *map(str, arguments)], capture_output=True, timeout=200)
    text = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status, text
    return text


def sweep_of(tmp, text, name="out"):
    (tmp / "base.ini").write_text(BASE)
    (tmp / "sweep.ini").write_text("[sweep]\nbase = base.ini\n" + text)
    return ["sweep", tmp / "sweep.ini", "--dir", tmp / name]


def rows_in(folder):
    with (folder / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def metrics_of(folder, row):
    return Run(BRAID, folder / row["folder"]).metrics()


def rows(tmp):
    out = tmp / "o u,t"
    text = "train.steps = 6\n[point =1+1]\nranks = 1, 2\n[point hot]\noptim.lr = 1e30\n"
    sweep = sweep_of(tmp, text + "[point odd]\nparallel.tensor = 3", out.name)
    planned = [json.loads(line) for line in braid(*sweep, "--dry-run", "--json").splitlines()]
    assert [run["state"] for run in planned] == ["pending"] * 3 + ["impossible"]
    assert not out.exists() and planned[0]["seconds"] > 0

    assert "cannot run no-such-launcher" in braid(*sweep, "--mpirun=no-such-launcher", status=1)
    assert [row["state"] for row in rows_in(out)] == ["failed"] * 3 + ["impossible"]
    assert "2 finished, 1 diverged, 1 impossible" in braid(*sweep)
    one, two, hot, odd = rows_in(out)
    assert one["point"] == "'=1+1" and "diverged" in hot["error"] and "tensor" in odd["error"]
    for row, plan in zip((one, two), planned):
        metrics = metrics_of(out, row)
        for name in ("loss", "valid_loss", "tokens", "flops"):
            assert float(row[name]) == metrics[-1][name]
        speed = statistics.median(line["tokens_per_s"] for line in metrics[1:])
        assert math.isclose(float(row["tokens_per_s"]), speed)
        assert math.isclose(
            float(row["efficiency"]), speed / int(row["ranks"]) / float(one["tokens_per_s"])
        )
        assert (int(row["peak_bytes"]), int(row["parameters"])) == (
            plan["peak_bytes"],
            plan["parameters"],
        )
    assert "training in" not in braid(*sweep) and rows_in(out) == [one, two, hot, odd]
    assert "no run of the sweep is possible" in braid(*sweep, "--memory.limit=1", status=2)
    assert "write a list without them" in braid(*sweep, '--ranks="1, 2"', status=2)
    for key in ("init", "branch"):
        start = f"--train.{key}='{out / one['folder']}'"
        assert "has shape" in braid(*sweep, start, "--model.hidden=32", status=2)
        assert "pending" in braid(*sweep, start, "--dry-run", "--json")
    assert "ranks=2: there is no sequence for" in braid(*sweep, "--train.global_batch=1")


def pairs(tmp):
    """The report compares only what is comparable, and hides no divergence."""
    braid(*sweep_of(tmp, "train.steps = 2\nmodel.residual = plain, hc\ntrain.seed = 1, 2"))
    status = next(tmp.glob("out/runs/hc-seed=2-*/status.json"))
    fields = json.loads(status.read_text())
    for change, shown in (
        ({"state": "failed", "error": "training diverged at step 3"}, "hc DIVERGED in 1"),
        ({"data_fingerprint": "other"}, "One seed is too few"),
        ({"state": "running"}, "no job holds its folder"),
    ):
        status.write_text(json.dumps(fields | change))
        braid("report", tmp)
        assert shown in (tmp / "report.html").read_text()
    with status.with_name(".lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        braid("report", tmp)
        assert "no job holds" not in (tmp / "report.html").read_text()


def kills(tmp):
    text = "train.steps = 400\ncheckpoint.every = 50\ntrain.seed = 1, 2, 3"
    braid(*sweep_of(tmp, text, "unbroken"))
    sweep = sweep_of(tmp, text)
    for seed, how, status in ((2, signal.SIGKILL, -9), (3, signal.SIGTERM, 0)):
        with subprocess.Popen([BRAID, *sweep], stdout=subprocess.DEVNULL) as job:
            pattern = f"out/runs/seed={seed}-*/checkpoints/*.h5"
            wait_for(lambda pattern=pattern: list(tmp.glob(pattern)), "a checkpoint")
            job.send_signal(how)
            assert job.wait(100) == status
    braid(*sweep)
    for row, unbroken in zip(rows_in(tmp / "out"), rows_in(tmp / "unbroken"), strict=True):
        losses = [line["loss"] for line in metrics_of(tmp / "out", row)]
        assert losses == [line["loss"] for line in metrics_of(tmp / "unbroken", unbroken)]
        log = (tmp / "out" / row["folder"] / "train.log").read_text()
        assert row["state"] == "finished" and log.count("finished at step") == 1, log
        assert log.count("step   1/400") == 1, log


def mixing(tmp):
    """Without an update, the first validation batch is the first training batch."""
    flags = ["--optim.lr=0", "--optim.min_lr=0", "--train.steps=1", "--model.residual=hc"]
    flags += [f"--data.valid={GOLDEN.parent / 'tokens.bin'}", "--train.micro_batch=2"]
    alone = Run(BRAID, tmp / "alone", *flags).train(0, "--run.dump=*_hc.res,*_hc.streams")
    expected = {name: [] for name in alone.metrics()[0]["mhc"]}
    with h5py.File(next(alone.dir.glob("dump/*.h5"))) as dump:
        names = sorted(name[:-4] for name in dump if name.endswith(".res"))
        product = np.eye(dump[names[0] + ".res"].shape[1])
        matrices = [dump[name + ".res"][()].astype(float).transpose(0, 2, 1) for name in names]
        after, means = np.broadcast_to(product, matrices[0].shape), []
        for h in reversed(matrices):
            expected["backward_gain"].insert(0, abs(after.sum(1)).max(1).mean())
            after = after @ h
        for name, h in zip(names, matrices):
            product, n = h @ product, h.shape[1]
            means.append([h.mean(0).ravel(), product.mean(0).ravel()])
            for prefix, matrix in (("", h), ("product_", product)):
                expected[prefix + "row_sum"].append(abs(matrix.sum(2)).max(1).mean())
                expected[prefix + "column_sum"].append(abs(matrix.sum(1)).max(1).mean())
            expected["identity_distance"].append(np.linalg.norm(h - np.eye(n), axis=(1, 2)).mean())
            units = dump[name + ".streams"][()]
            units /= np.linalg.norm(units, axis=2, keepdims=True)
            cosines = units @ units.transpose(0, 2, 1)
            expected["stream_similarity"].append(cosines[:, ~np.eye(n, dtype=bool)].mean())
    assert len(expected) == 7 and len(names) > 2
    runs = [alone, Run(BRAID, tmp / "a", *flags).train(6, "--parallel.pipeline=3")]
    interleaved = "--parallel.pipeline=2", "--parallel.schedule=interleaved"
    runs.append(Run(BRAID, tmp / "c", *flags).train(2, *interleaved))
    layout = ["--parallel.pipeline=2", "--parallel.tensor=2", "--parallel.context=2"]
    runs.append(Run(BRAID, tmp / "b", *flags).train(8, *layout, "--memory.recompute=full"))
    for run in runs:
        for name, measured in run.metrics()[0]["mhc"].items():
            np.testing.assert_allclose(measured, expected[name], 1e-4, err_msg=name)
        logged = [[one["matrix"], one["product"]] for one in run.metrics()[0]["mhc_matrices"]]
        np.testing.assert_allclose(logged, means, 1e-3, 1e-4)


def side_by_side(tmp):
    """A stand-in for mpirun notes what runs beside it, and on which GPUs."""
    for name, script in {
        "nvidia-smi": "printf 'A\\nB\\nC\\nD\\n'",
        "mpirun": f"""touch {tmp}/alive/$$
for _ in $(seq 3000); do  # The first runs wait for one another.
  [ $(ls {tmp}/alive | wc -l) -ge $TOGETHER ] && touch {tmp}/met
  [ -e {tmp}/met ] && break
  sleep 0.02
done
sleep 0.2
echo $(ls {tmp}/alive | wc -l) $CUDA_VISIBLE_DEVICES >>{tmp}/seen
rm {tmp}/alive/$$""",
    }.items():
        (tmp / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp / name).chmod(0o755)
    (tmp / "alive").mkdir()
    os.environ["PATH"] = f"{tmp}:{os.environ['PATH']}"
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ["OMP_NUM_THREADS"] = "2"
    cpus = min(2, len(os.sched_getaffinity(0)))

    def gpus_of_runs(together, *flags):
        os.environ["TOGETHER"] = str(together)
        braid(*sweep_of(tmp, "train.seed = 1, 2, 3, 4"), *flags)
        lines = [line.split() for line in (tmp / "seen").read_text().splitlines()]
        assert max(int(line[0]) for line in lines) == together, (flags, lines)
        threads = f"threads = {cpus if together == 1 else 1}\n"
        assert any(threads in file.read_text() for file in tmp.glob("out/runs/*/launch.ini"))
        for name in ("seen", "met"):
            (tmp / name).unlink()
        shutil.rmtree(tmp / "out")
        return sorted(gpus for line in lines for gpus in line[1:])

    assert gpus_of_runs(cpus) == []
    gpus_of_runs(3, "--jobs=3")
    for flag in ("--jobs=1", "--mpirun=mpirun", "--model.hidden=4096", "--train.threads=1,2"):
        gpus_of_runs(1, flag)
    on_gpus = "--train.device=cuda", "--jobs=9"
    assert gpus_of_runs(4, *on_gpus) == ["A", "B", "C", "D"]
    assert gpus_of_runs(2, *on_gpus, "--ranks=2") == ["A,B", "A,B", "C,D", "C,D"]
    os.environ["CUDA_VISIBLE_DEVICES"] = "5,7"
    assert set(gpus_of_runs(2, *on_gpus)) == {"5", "7"}


def inference(tmp):
    text = tmp / "abc.txt"
    text.write_text("abcdefg " * 500)
    flags = [f"--data.train={text}", "--train.steps=60", "--model.layers=1", "--optim.lr=0.01"]
    flags += ["--data.seq_len=16", "--model.hidden=32", "--model.residual=mhc-shifted"]
    run = Run(BRAID, tmp / "run", *flags, config=ROOT / "configs/quickstart.ini").train(2)
    own = json.loads(braid("eval", run.dir, "--json"))
    assert math.isclose(own["loss"], run.metrics()[-1]["valid_loss"], abs_tol=1e-6)

    lone, other = run.checkpoint(60).rename(tmp / "lone.h5"), text.rename(tmp / "other, text")
    assert "abc.txt does not exist" in braid("eval", lone, status=2)
    result = json.loads(braid("eval", lone, other, "--json"))
    assert result["tokens"] == 3984 and math.isclose(result["loss"], own["loss"], rel_tol=0.1)
    greedy = ["generate", lone, "--temperature=0"]
    assert braid(*greedy, "--prompt=abc", "--tokens=37") == "abcdefg " * 5 + "\n"
    assert braid(*greedy, "--prompt-ids=97, 98", "--tokens=2") == "97 98 99 100\n"
    hot = ["generate", lone, "--temperature=9", "--prompt-ids=97"]
    assert braid(*hot) == braid(*hot) != braid(*hot, "--seed=2")
    assert braid(*hot, "--top-k=1") == braid(*greedy, "--prompt-ids=97")
    assert "outside the vocabulary" in braid(*greedy, "--prompt-ids=256", status=2)

    braid("export", lone, "--output", tmp / "hf")
    assert "is no empty folder" in braid("export", lone, "--output", tmp / "hf", status=2)
    again = [f"--train.init={tmp / 'hf'}", f"--data.train='{other}'", "--data.seq_len=16"]
    again += ["--train.steps=1", "--optim.lr=0"]
    back = Run(BRAID, tmp / "back", *again, config=ROOT / "configs/quickstart.ini").train(3)
    assert math.isclose(back.metrics()[0]["valid_loss"], own["loss"], abs_tol=1e-6)

    with h5py.File(lone, "r+") as file:
        file["params/norm.weight"][0] += 1
    assert "does not match its checksum" in braid("export", lone, "--output", tmp / "x", status=2)
    assert not list(tmp.glob("x*"))


with tempfile.TemporaryDirectory() as scratch:
    globals()[sys.argv[2]](Path(scratch))
