"""Runs that are signalled, killed, frozen, suspended, doubled, starved of disk, or damaged.

Usage: crashes_test.py BRAID TEST [COUNT]
"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
from runs import Run, skip, wait_for

BRAID = sys.argv[1]
ENDLESS = "--train.steps=1000000"
ANY_RANKS = ["--train.reproducible=true", "--train.micro_batch=2"]


def inspect(path):
    return subprocess.run([BRAID, "inspect", path], capture_output=True, text=True)


def kills(tmp, count="12"):
    """SIGKILL at random moments: mostly while it trains and saves, some while it starts."""
    draws = random.Random(1)
    flags = [*ANY_RANKS, "--checkpoint.every=1", "--checkpoint.keep=1", ENDLESS]
    flags += ["--data.valid_fraction=0.1", "--train.eval_every=3"]
    run = Run(BRAID, tmp / "killed", *flags)
    for _ in range(int(count)):
        ranks, saved = draws.randint(1, 3), max(run.saved(), default=0)
        run.start(ranks)
        wait_for(lambda ranks=ranks: len(run.ranks()) == ranks or run.job.poll(), "the ranks")
        if draws.random() < 0.8:
            wait_for(lambda: "tokens of training data" in run.log() or run.job.poll(), "the start")
        time.sleep(draws.uniform(0, 0.3))
        assert run.job.poll() is None, run.log()
        os.kill(draws.choice(run.ranks()), signal.SIGKILL)
        assert run.await_end() != 0
        assert "damaged" not in run.log() and max(run.saved(), default=0) >= saved, run.log()
    last = max(run.saved()) + 2
    run.train(2, f"--train.stop_after={last}")
    unbroken = Run(BRAID, tmp / "unbroken", *flags)
    unbroken.train(0, f"--train.stop_after={last}", "--checkpoint.every=1000000")
    assert run.bits() == unbroken.bits()
    assert list(run.dir.glob("checkpoints/*")) == [run.checkpoint(last)]
    print(f"{count} kills in {last} steps")


def flips(tmp, count="30"):
    """A flipped bit is harmless, or the checkpoint before it is used."""
    draws = random.Random(2)
    unbroken = Run(BRAID, tmp / "unbroken", "--checkpoint.every=3").train()
    half = Run(BRAID, tmp / "half", "--checkpoint.every=3").train(0, "--train.stop_after=6")
    clean, found = half.checkpoint(6).read_bytes(), 0
    run = Run(BRAID, tmp / "run", "--checkpoint.every=3")
    for trial in range(int(count)):
        shutil.rmtree(run.dir, ignore_errors=True)
        shutil.copytree(half.dir, run.dir)
        flipped = bytearray(clean)
        # The file's own description is small, so it gets more than its share.
        flipped[draws.randrange(4096 if trial % 4 == 0 else len(clean))] ^= 1 << draws.randrange(8)
        run.checkpoint(6).write_bytes(flipped)
        verdict = inspect(run.checkpoint(6)).returncode
        is_set_aside = "set aside as step-00000006.h5.damaged" in run.train().log()
        assert verdict == (2 if is_set_aside else 0), run.log()
        assert run.bits() == unbroken.bits()
        found += is_set_aside
    assert found > 0
    print(f"{count} flips, {found} found, and the rest harmless")


def damage(tmp):
    run = Run(BRAID, tmp / "run", "--checkpoint.every=2").train(2, "--train.stop_after=6")
    assert "match their checksums" in inspect(run.dir).stdout
    with h5py.File(run.checkpoint(6), "r+") as checkpoint:
        checkpoint.attrs["format_version"] = 99
    assert "format_version is 99" in run.train(2, status=2).log()
    assert "format_version is 99" in inspect(run.checkpoint(6)).stderr

    with h5py.File(run.checkpoint(4), "r+") as checkpoint:
        del checkpoint["optim/v/norm.weight"]
    assert "it has no optim/v/norm.weight" in inspect(run.checkpoint(4)).stderr

    good = run.checkpoint(2).read_bytes()
    os.truncate(run.checkpoint(6), 0)
    shutil.copy(run.checkpoint(2), run.checkpoint(4))
    os.truncate(run.checkpoint(2), len(good) - 1)
    for _ in range(2):
        assert "every checkpoint of it is damaged" in run.train(2, status=2).log()
        assert run.saved() == [2, 4, 6] and len(run.metrics()) == 6
    run.checkpoint(2).write_bytes(good)
    assert run.train(2).log().count("is set aside") == 2 and "resuming after step 2" in run.log()
    assert run.bits() == Run(BRAID, tmp / "unbroken").train(2).bits()


def signals(tmp):
    flags = [*ANY_RANKS, ENDLESS]
    run = Run(BRAID, tmp / "run", *flags)
    for ranks, number in ((3, signal.SIGUSR1), (2, signal.SIGTERM), (0, signal.SIGINT)):
        done = len(run.metrics())
        os.kill(run.start(ranks).reach(done + 2).ranks()[-1], number)
        assert f"by {number.name}" in run.finish().log()
        assert run.status()["state"] == "stopped"
        assert run.saved()[-1] == run.status()["step"] == len(run.metrics())
    run.train(
        2, "--train.max_minutes=0.04", "--checkpoint.every_minutes=0.001", "--checkpoint.keep=0"
    )
    assert "by train.max_minutes" in run.log() and run.log().count(" saved ") > 1, run.log()
    unbroken = Run(BRAID, tmp / "unbroken", *flags)
    assert run.bits() == unbroken.train(0, f"--train.stop_after={run.saved()[-1]}").bits()


def surroundings(tmp):
    """Neither the loss of the log's reader nor that of the data costs a step."""
    run = Run(BRAID, tmp / "piped", "--train.eval_every=1", "--data.valid_fraction=0.1", ENDLESS)
    run.job = subprocess.Popen([BRAID, "train", *run.arguments], stdout=subprocess.PIPE)
    run.job.stdout.close()
    run.reach(2).job.send_signal(signal.SIGINT)
    assert run.finish().saved()[-1] == len(run.metrics())

    data = tmp / "tokens.u16"
    data.write_bytes(bytes(1000))
    run = Run(BRAID, tmp / "starved", f"--data.train={data}", ENDLESS).start(2).reach(2)
    os.truncate(data, 0)
    assert "has shrunk" in run.finish(2).log() and run.saved()[-1] == len(run.metrics())


def neighbours(tmp):
    """Runs without a launcher share no temporary folder, which the first to end would remove."""
    used = []
    for name in "ab":
        temporary = tmp / f"temporary-{name}"
        temporary.mkdir()
        os.environ["TMPDIR"] = str(temporary)
        run = Run(BRAID, tmp / name, ENDLESS).start().reach(1)
        leaves = [path for path in temporary.rglob("*/") if not any(path.iterdir())]
        used.append({path.relative_to(temporary) for path in leaves})
        run.job.terminate()
        run.finish()
    assert not used[0] & used[1], used


def validation(tmp):
    """A stop interrupts it, and the next job makes up for it."""
    (tmp / "endless.u16").touch()
    os.truncate(tmp / "endless.u16", 1 << 33)
    flags = [f"--data.valid={tmp / 'endless.u16'}", "--train.eval_every=0"]
    flags += ["--train.init="]  # A run that starts from weights would validate first.
    run = Run(BRAID, tmp / "run", *flags).start(2).reach(7)
    time.sleep(0.5)
    os.kill(run.ranks()[1], signal.SIGUSR1)
    assert run.finish().status()["state"] == "stopped" and run.saved() == [8]
    assert run.train(2, "--train.eval_tokens=500").status()["state"] == "finished"
    unbroken = Run(BRAID, tmp / "unbroken", *flags).train(2, "--train.eval_tokens=500")
    assert run.bits() == unbroken.bits() and "valid_loss" in run.metrics()[-1]


def lock(tmp):
    run = Run(BRAID, tmp / "run", ENDLESS).start().reach(1)
    second = Run(BRAID, tmp / "run", ENDLESS)
    second.log_file = tmp / "second.log"
    assert f"in use by another job (process {run.job.pid} " in second.train(2, status=2).log()
    assert run.status()["state"] == "running"
    run.job.kill()
    run.job.wait()
    second.train(0, f"--train.stop_after={len(run.metrics()) + 1}")


def freeze(tmp):
    for every in (0, 1):
        run = Run(BRAID, tmp / f"run{every}", ENDLESS, f"--checkpoint.every={every}")
        ranks = run.start(3, "--comm.timeout=4").reach(3).ranks()
        os.kill(ranks[1], signal.SIGSTOP)
        assert run.job.wait(30) == 1
        assert "in vain" in run.log() or "is frozen" in run.log(), run.log()
        wait_for(lambda ranks=ranks: not any(is_alive(pid) for pid in ranks), "their end", 10)


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/cmdline").read_bytes() != b""
    return False


def disk(tmp):
    """On a file system of its own, which only this test's processes see."""
    if os.geteuid() != 0:
        skip("root")
    if "IN_NAMESPACE" not in os.environ:
        command = ["unshare", "--mount", sys.executable, "-B", *sys.argv]
        sys.exit(subprocess.call(command, env=os.environ | {"IN_NAMESPACE": "1"}))
    run = Run(BRAID, tmp / "run", "--checkpoint.every=2", "--checkpoint.keep=1")
    folder = run.dir / "checkpoints"
    run.dir.mkdir()
    subprocess.check_call(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", run.dir])
    try:
        good = run.train(4, "--train.stop_after=4").checkpoint(4).read_bytes()
        # With room for the small files, for half, and for the tensors but not for all the rest.
        for room in (8192, len(good) // 2, len(good) - 16384):
            (folder / "filler").write_bytes(b"")
            (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free - room))
            assert "step-00000006.h5 failed" in run.train(4, status=1).log()
            assert "no space left" in run.log().lower(), run.log()
            assert run.status()["state"] == "failed"
            assert run.saved() == [4] and run.checkpoint(4).read_bytes() == good
        (folder / "filler").unlink()
        subprocess.check_call(["mount", "--bind", "-o", "ro", folder, folder])
        assert "Read-only file system" in run.train(4, status=1).log()
        subprocess.check_call(["umount", folder])
        assert run.train(4).bits() == Run(BRAID, tmp / "unbroken").train(4).bits()

        run.start(4, ENDLESS, "--checkpoint.every=0").reach(10)
        with contextlib.suppress(OSError):
            (folder / "filler").write_bytes(bytes(2 << 20))
        assert "No space left" in run.finish(1).log() and run.status()["state"] == "failed"
    finally:
        subprocess.check_call(["umount", "--recursive", "--lazy", run.dir])


def large(tmp):
    flags = ["--model.vocab=7600000", "--model.tie_embeddings=true", "--model.layers=1"]
    flags += ["--train.init=", "--train.global_batch=1", "--data.seq_len=1", "--train.steps=2"]
    run = Run(BRAID, tmp / "run", *flags, "--memory.limit=3.5GiB", "--checkpoint.keep=1")
    assert "no room for a snapshot" in run.train(0, "--train.stop_after=1").log()
    assert run.checkpoint(1).stat().st_size > 2 << 30
    assert "resuming after step 1" in run.train(2, "--checkpoint.every=0").log()


def suspend(run, *flags):
    """Stops rank 1 first and lets it go on last, so that rank 0 is sure to be waiting for it."""
    timeout = 2
    run.start(2, f"--comm.timeout={timeout}", ENDLESS, *flags).reach(3)
    first, second = run.ranks()
    for pid, number, seconds in (
        (second, signal.SIGSTOP, 0.2),
        (first, signal.SIGSTOP, timeout + 1.2),
        (first, signal.SIGCONT, 0.2),
        (second, signal.SIGCONT, 0),
    ):
        os.kill(pid, number)
        time.sleep(seconds)
    step = len(run.metrics()) + 3
    wait_for(lambda: len(run.metrics()) >= step or run.job.poll() is not None, "more steps")
    assert run.job.poll() is None, run.log()
    os.kill(first, signal.SIGUSR1)
    assert run.finish().status()["state"] == "stopped"


def suspension_over_mpi(tmp):
    suspend(Run(BRAID, tmp / "run"), "--checkpoint.every=1")


def suspension_over_tcp(tmp):
    devices = [{"device_id": r, "rank_id": r, "backup_device_ip": "127.0.0.2"} for r in range(2)]
    servers = [{"server_id": "a", "device": devices}]
    table = tmp / "table.json"
    table.write_text(json.dumps({"version": "1.0", "status": "completed", "server_list": servers}))
    run = Run(BRAID, tmp / "run")
    suspend(run, f"--comm.rank_table={table}")
    assert "1 of 1 link protected" in run.log()


with tempfile.TemporaryDirectory() as scratch:
    globals()[sys.argv[2]](Path(scratch), *sys.argv[3:])
