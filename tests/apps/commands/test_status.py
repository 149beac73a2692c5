"""What `braid status` says of runs and sweeps. Usage: test_status.py BRAID [TEST...]

test_slurm_sites.py has it ask a real Slurm.
"""

import atexit
import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
import runs  # noqa: E402

BRAID = str(Path(sys.argv[1]).resolve())
ENDLESS = "--train.steps=1000000"
os.environ.pop("SLURM_JOB_ID", None)


def status(*words, code=0, prefix=()):
    done = subprocess.run([*prefix, BRAID, "status", *words], capture_output=True, timeout=60)
    assert done.returncode == code, done
    return (done.stdout + done.stderr).decode()


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def told(folder):
    (only,) = objects(status(folder, "--json"))
    return only


def life(folder):
    said = told(folder)
    return said["state"], said["alive"]


def follow(folder):
    """Returns once the first line has come."""
    command = [BRAID, "status", folder, "--follow", "--json"]
    follower = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0)
    atexit.register(follower.kill)
    assert follower.stdout.readline()
    return follower


def outcome(follower):
    return objects(follower.communicate(timeout=60)[0])[-1], follower.returncode


def edit_status(folder, **fields):
    file = Path(folder, "status.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def age(folder, seconds):
    for file in Path(folder).iterdir():
        os.utime(file, (time.time() - seconds,) * 2)


def held_from_afar(folder, **fields):
    """Leaves a run as a job on another host has it."""
    edit_status(folder, state="running")
    holder = {"host": "far", "process": 1, "slurm_job": "", "folder": Path(folder).stat().st_ino}
    Path(folder, ".lock").write_text(json.dumps(holder | fields))


@contextlib.contextmanager
def heartbeat(folder, skew=0):
    done = threading.Event()

    def beat():
        while not done.wait(0.3):
            os.utime(Path(folder, ".lock"), (time.time() + skew,) * 2)

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_job_lives_is_suspended_is_killed_and_resumes(_):
    run = runs.Run(BRAID, "run", ENDLESS, "--checkpoint.every=5").start().reach(20)
    said = told("run")
    assert (said["state"], said["alive"], said["steps"]) == ("running", True, 1000000)
    seconds = (1000000 - said["step"]) * 6 * 13 / said["tokens_per_s"]
    assert 0.5 < said["seconds_left"] / seconds < 2 and str(run.job.pid) in said["detail"]

    follower = follow("run")
    run.job.send_signal(signal.SIGSTOP)
    try:
        runs.wait_for(lambda: life("run") == ("suspended", True), "the suspension")
        assert told("run")["seconds_left"] is None
        assert life(shutil.copytree("run", "copy")) == ("killed", False)
        assert follower.poll() is None
    finally:
        run.job.kill()
    run.job.wait()
    last, code = outcome(follower)
    assert (last["state"], last["alive"], code) == ("killed", False, 1)
    assert (last["step"], last["checkpoint_step"]) == (len(run.metrics()), run.saved()[-1])

    run.start()
    runs.wait_for(lambda: life("run") == ("running", True), "the next job")
    follower = follow("run")
    run.job.send_signal(signal.SIGUSR1)
    last, code = outcome(follower)
    assert (last["state"], last["step"], code) == ("stopped", run.finish().status()["step"], 0)


def test_a_job_on_another_host(_):
    runs.Run(BRAID, "run").train(0, "--train.stop_after=4")
    held_from_afar("run")
    age("run", 600)
    with heartbeat("run", skew=-600):
        assert life("run") == ("running", True)
    with heartbeat("run"):
        assert life("run") == ("stalled", True) and "no step for 10:" in status("run")
        held_from_afar("run", taken_at=int(1000 * (time.time() + 1)))
        assert life("run") == ("starting", True)
    assert life("run") == ("killed", False)
    age("run", 600)
    with open("run/.lock", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert life("run") == ("suspended", True)


def test_slurm_knows_what_the_folder_does_not(tmp):
    def answer(script):
        Path("squeue").write_text(f"#!/bin/sh\n{script}\n")
        Path("squeue").chmod(0o755)
        command = "env", f"PATH={tmp}:{os.environ['PATH']}", f"SLURM_CONF={tmp}/absent.conf"
        return json.loads(status("run", "--json", prefix=command))

    runs.Run(BRAID, "run").train(0, "--train.stop_after=4")
    held_from_afar("run", slurm_job="7")
    age("run", 7200)
    now = int(time.time())
    for line, state in (
        ("7 SUSPENDED 1 braid", "suspended"),
        ("7 PENDING N/A braid", "queued"),
        (f"7 RUNNING {now} braid", "starting"),
        (f"7 RUNNING {now - 9000} bash", "killed"),
        ("77 PENDING N/A braid", "killed"),
    ):
        assert answer(f"echo {line}")["state"] == state, line
    assert "squeue does not answer" in answer("exit 1")["detail"]
    Path("run/.lock").write_text("")
    edit_status("run", state="stopped", slurm_job="8")
    assert answer("echo 8 PENDING N/A braid")["state"] == "queued"
    assert answer("true")["state"] == "stopped"


def test_it_reads_the_end_of_the_metrics_and_changes_nothing(_):
    flags = "--train.steps=400", "--data.valid_fraction=0.2", "--train.eval_every=200"
    run = runs.Run(BRAID, "run", *flags).train(0, "--train.stop_after=390")
    steps = run.metrics()
    with open("run/metrics.jsonl", "a") as file:
        file.write("a note\n" + "x" * 3000000 + '\n[1]\n{"step":391,"loss":1.2')

    def contents():
        files = [Path("run"), *Path("run").rglob("*")]
        return {file: (file.stat().st_mtime_ns, file.stat().st_ctime_ns) for file in files}

    subprocess.check_call(["chmod", "-R", "a-w", "run"])
    before = contents()
    as_user = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    said = json.loads(status("run", "--json", "--follow", prefix=as_user))
    assert contents() == before
    subprocess.check_call(["chmod", "-R", "u+w", "run"])
    assert (said["state"], said["step"], said["loss"]) == ("stopped", 390, steps[-1]["loss"])
    assert (said["valid_step"], said["valid_loss"]) == (200, steps[199]["valid_loss"])
    assert f"{steps[199]['valid_loss']:.4f}" in status("run")


def test_a_folder_of_the_first_release(_):
    old = runs.ROOT / "tests/data/format-1/run"
    assert status(old).splitlines()[1].split()[:4] == ["run", "stopped", "4/8", "2.4005"]
    edit_status(shutil.copytree(old, "run"), state="running")
    with open("run/.lock", "w") as lock:
        print("process 5 on old", end="", file=lock, flush=True)
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert life("run") == ("running", True)
    assert life("run") == ("killed", False)


def test_text_stays_text(_):
    text = "é\x1b[2J\x9b\x7f\n{}"
    folder = shutil.copytree(runs.ROOT / "tests/data/format-1/run", text + "\udcff")
    edit_status(folder, state="failed", error=text)
    assert told(folder)["detail"] == text
    for said, lines in (
        (status(folder), 2),
        (status(folder, "--json", "--follow", code=1), 1),
        (status(folder + "absent", code=2), 1),
    ):
        assert said.count("\n") == lines and said.replace("\n", "").isprintable(), said
    assert status(folder).count("é\ufffd[2J") == 2
    assert "not the folder of a run or a sweep" in status(".", code=2)


def test_a_sweep(_):
    Path("sweep.ini").write_text(
        f"[sweep]\nbase = {runs.GOLDEN}\ntrain.seed = 1, 2\ntrain.steps = 1000000\n"
        "train.threads = 1\n[point a]\n[point huge]\nmemory.limit = 1000\n"
    )
    sweep = subprocess.Popen([BRAID, "sweep", "sweep.ini", "--dir=sweep", "--jobs=1"])
    atexit.register(sweep.terminate)
    runs.wait_for(lambda: Path("sweep/sweep.json").exists(), "the sweep")
    follower = follow("sweep")

    def look():
        *rows, whole = objects(status("sweep", "--json"))
        return {row["run"]: row for row in rows}, whole

    runs.wait_for(lambda: look()[0]["a, seed=1"]["step"] > 10, "steps")
    rows, whole = look()
    assert whole["states"] == {"running": 1, "pending": 1, "impossible": 2} and whole["alive"]
    assert 2 < whole["seconds_left"] / rows["a, seed=1"]["seconds_left"] < 2.1
    assert "memory.limit" in rows["huge, seed=1"]["detail"]
    assert "left, until" in status("sweep")
    sweep.send_signal(signal.SIGINT)
    last, code = outcome(follower)
    assert last["states"] == {"stopped": 1, "pending": 1, "impossible": 2}
    assert (last["alive"], code, sweep.wait()) == (False, 0, 0)
    assert "no job is at work" in status("sweep")


runs.run_tests(globals())
