"""`braid average`, and the commands that take its output. Usage: test_average.py BRAID [TEST...]"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))
import runs  # noqa: E402

BRAID = str(Path(sys.argv[1]).resolve())


def train(name, *flags, status=0):
    Path("tiny.ini").write_text(
        "[model]\nlayers = 1\nhidden = 8\nheads = 2\nvocab = 8\n[data]\ntrain = synthetic\n"
        "seq_len = 4\n[train]\nsteps = 4\nglobal_batch = 2\n[optim]\nlr = 0.05\nwarmup = 0\n"
        "[checkpoint]\nevery = 1\nkeep = 4\n"
    )
    return runs.Run(BRAID, name, *flags, config="tiny.ini").train(status=status)


def braid(*words, status=0, **options):
    done = subprocess.run([BRAID, *words], capture_output=True, text=True, timeout=100, **options)
    assert done.returncode == status, done
    return done.stdout + done.stderr


def is_refused(cause, *inputs, output="mean.h5", status=2, **options):
    before = sorted(Path().rglob("*"))
    said = braid("average", *inputs, "--output", output, status=status, **options)
    assert cause in said, said
    assert sorted(Path().rglob("*")) == before


def weights(path):
    with h5py.File(path) as file:
        return {name: tensor[()] for name, tensor in file["params"].items()}


def assert_is_mean(output, *inputs):
    mean, parts = weights(output), [weights(path) for path in inputs]
    assert mean.keys() == parts[0].keys()
    for name, tensor in mean.items():
        total = sum(part[name].astype(np.float64) for part in parts)
        assert np.array_equal(tensor, (total / len(parts)).astype(np.float32)), name


def test_every_command_takes_the_mean(_):
    run = train("run", "--moe.experts=4", "--optim.name=muon")
    braid("average", "run", "--last", "3", "--output", "mean.h5")
    assert_is_mean("mean.h5", *map(run.checkpoint, (2, 3, 4)))
    braid("average", "mean.h5", run.checkpoint(1), "run", "--output", "again.h5")
    assert_is_mean("again.h5", "mean.h5", run.checkpoint(1), run.checkpoint(4))

    told = json.loads(braid("inspect", "mean.h5", "--json"))
    assert (told["step"], told["averaged_steps"], told["without_checksum"]) == (4, "2, 3, 4", 0)
    assert "mean of steps 4, 1, 4" in braid("inspect", "again.h5")
    assert braid("generate", "mean.h5", "--prompt-ids=1", "--tokens=3")
    braid("export", "mean.h5", "--output", "exported")
    assert braid("plan", "tiny.ini", "--train.init=mean.h5", "--flops=1e11")

    np.random.default_rng(1).integers(0, 8, 200).astype(np.uint16).tofile("valid.bin")
    loss = json.loads(braid("eval", "mean.h5", "valid.bin", "--data.format=u16", "--json"))["loss"]
    child = train("child", "--train.init=mean.h5", "--data.valid=valid.bin", "--data.format=u16")
    assert abs(child.metrics()[0]["initial_valid_loss"] - loss) < 1e-5

    advice = "an average has no optimizer state; start from it with train.init"
    assert advice in train("branch", "--train.branch=mean.h5", status=2).log()
    assert advice in braid("plan", "tiny.ini", "--train.branch=mean.h5", status=2)


def test_checkpoints_of_the_first_release(_):
    old = runs.ROOT / "tests/data/format-1/run"
    braid("average", old, old, "--output", "mean.h5")
    assert_is_mean("mean.h5", old / "checkpoints/step-00000004.h5")
    braid("inspect", "mean.h5")


def test_the_tokenizer_follows_the_mean(tmp):
    for name, tokens in (("one", {"a": 0, "b": 1}), ("other", {"b": 0, "a": 1})):
        Path("source").mkdir()
        Path("source/tokenizer.json").write_text(json.dumps({"model": {"vocab": tokens}}))
        train(f"{name} #", "--data.tokenizer=source")
        shutil.rmtree("source")
    is_refused("different tokenizers", "one #", "other #")
    Path("one #").rename("moved #")
    Path("far").mkdir()
    braid("average", "moved #", "--last=2", "--output", "far/mean.h5")
    braid("average", "mean.h5", "mean.h5", "--output", "again.h5", cwd="far")
    braid("export", "again.h5", "--output", tmp / "exported", cwd="far")
    assert json.loads(Path("exported/tokenizer.json").read_text())["model"]["vocab"]["a"] == 0


def test_bad_input_leaves_nothing(_):
    run = train("run")
    for key, value in (("model.hidden", "12"), ("model.rope_theta", "77"), ("moe.experts", "2")):
        is_refused(f"{key} is {value} in", train(f"with {value}", f"--{key}={value}").dir, "run")
    braid("average", "run", train("spelt", "--model.head_dim=4").dir, "--output", "same.h5")
    is_refused("has only 4 checkpoints", "run", "--last=5")
    is_refused("--last 0", "run", "--last=0")
    is_refused("as with --last 3", "run")
    is_refused("is no folder", run.checkpoint(1), "--last=1")
    is_refused("absent.h5 is not a file", "run", "absent.h5")
    is_refused("is no checkpoint", "run", "tiny.ini")
    is_refused("nowhere is no folder", "run", "--last=2", output="nowhere/mean.h5")
    is_refused("its own checkpoint", "run", "--last=2", output=run.checkpoint(9))
    Path("link").symlink_to("absent")
    for output in ("tiny.ini", "link", "run"):
        is_refused("exists already", "run", "--last=2", output=output)

    with h5py.File(run.checkpoint(1), "r+") as file:
        del file["params/norm.weight"]
    is_refused("1.h5: it has no params/norm.weight", "run", "--last=4")
    with h5py.File(run.checkpoint(2), "r+") as file:
        file["params/norm.weight"][0] += 1
    is_refused("2.h5 is damaged: its params/norm.weight", "run", "--last=3")


def test_a_failed_write_leaves_nothing(_):
    train("run")
    braid("average", "run", "--last=2", "--output", "whole.h5")
    for most in (1000, Path("whole.h5").stat().st_size - 1):

        def limit(most=most):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

        is_refused("File too large", "run", "--last=2", status=1, preexec_fn=limit)


def test_large_weights_pass_in_chunks(_):
    flags = "--model.vocab=600000", "--model.hidden=64", "--model.tie_embeddings=true"
    run = train("run", *flags, "--train.steps=2", "--train.freeze=*norm*")

    def start(output, *inputs):
        job = subprocess.Popen([BRAID, "average", *inputs, "--output", output])
        runs.wait_for(lambda: list(Path().glob(f"{output}*")), "the file")
        return job

    job = start("stopped.h5", *["run"] * 20)
    job.terminate()
    assert job.wait() == 1 and not list(Path().glob("stopped*"))

    job = start("taken.h5", *["run"] * 4)
    with open("taken.h5", "x") as file:
        file.write("mine")
    assert job.wait() == 1 and [path.read_text() for path in Path().glob("taken*")] == ["mine"]

    def peak_bytes(job):
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0
        return usage.ru_maxrss * 1024

    idle = peak_bytes(start("small.h5", train("small").dir, "--last=2"))
    assert peak_bytes(start("mean.h5", "run", "--last=2")) - idle < 600000 * 64 * 4
    assert_is_mean("mean.h5", run.checkpoint(1), run.checkpoint(2))


runs.run_tests(globals())
