"""Slurm as sites and users configure it, on private clusters.

Those have no slurmdbd, so wrappers stand in for its part in submit limits and in --clusters.

Usage: test_slurm_sites.py BRAID [TEST ...]
"""

import csv
import functools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import runs
from runs import GOLDEN, ROOT, Run, wait_for
from slurm_rig import cluster, drain, showing_logs, slurm

BRAID = str(Path(sys.argv[1]).resolve())
SCRIPT = ROOT / "scripts/slurm/train.sbatch"
ENDLESS = "--train.steps=1000000"
SITE = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=low Nodes=ALL PriorityTier=0 GraceTime=600
PartitionName=hidden Nodes=ALL Hidden=YES
"""


def on_the_site(test):
    @functools.wraps(test)
    def run(tmp):
        with showing_logs(tmp):
            test(tmp)
            drain()

    return run


def jobs(fields="%i", *options, **environment):
    return slurm("squeue", "--noheader", f"--format={fields}", *options, **environment).splitlines()


def cancel_all(**environment):
    slurm("scancel", "--quiet", *jobs(**environment), **environment)


def submit(run, *options, program=BRAID, **environment):
    command = ["sbatch", "--parsable", f"--output={run.log_file}", *options, SCRIPT]
    return slurm(*command, f"BRAID_BIN={program}", *run.arguments, **environment)


def wrap(tmp, commands, text):
    """Gives a PATH on which a shell script replaces some commands. $real is the one it replaces."""
    (tmp / "bin").mkdir(exist_ok=True)
    for name in commands:
        (tmp / "bin" / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{text}\n")
        (tmp / "bin" / name).chmod(0o755)
    return f"{tmp}/bin:{os.environ['PATH']}"


class Sweep:
    def __init__(self, folder, text, braid=BRAID, base=GOLDEN):
        self.dir = folder
        folder.with_suffix(".ini").write_text(f"[sweep]\nbase = {base}\n{text}\n")
        self.command = [braid, "sweep", folder.with_suffix(".ini"), "--dir", folder, "--slurm"]

    def submit(self, status=0, user=None, **environment):
        done = subprocess.run(
            self.command,
            env=os.environ | environment,
            user=user,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def results(self, column="state"):
        with (self.dir / "results.csv").open() as table:
            return [row[column] for row in csv.DictReader(table)]


@on_the_site
def test_preemption_requeues_and_another_sigterm_does_not(tmp):
    run = Run(BRAID, tmp / "run", ENDLESS)
    job = submit(run, "--partition=low", SQUEUE_STATES="PENDING", SLURM_TIME_FORMAT="%a")
    run.reach(2)
    slurm("sbatch", "--ntasks=4", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: "requeueing" in run.log() or job not in jobs(), "the preemption")
    assert "is preempted" in run.log()
    saved = int(re.search(r"stopped after step (\d+) by SIGTERM", run.log())[1])
    wait_for(lambda: f"resuming after step {saved}" in run.log(), "the second attempt")
    run.reach(saved + 2)
    slurm("scancel", "--signal=TERM", job)
    drain()
    assert run.log().count("by SIGTERM") == 2 and run.log().count("requeueing") == 1


@on_the_site
def test_status_follows_a_job_through_the_queue(tmp):
    def state(folder):
        lines = slurm(BRAID, "status", folder, "--json", SQUEUE_STATES="FAILED").splitlines()
        return json.loads(lines[0])["state"]

    sweep = Sweep(tmp / "sweep", "[slurm]\nhold =")
    sweep.submit()
    assert state(sweep.dir) == "queued"
    cancel_all()
    drain()
    assert state(sweep.dir) in ("killed", "failed")  # The job for the results may have had time.

    run = Run(BRAID, tmp / "run", ENDLESS)
    job = submit(run)
    assert state(run.reach(2).dir) == "running"
    follower = subprocess.Popen([BRAID, "status", run.dir, "--follow"], stdout=subprocess.PIPE)
    slurm("scontrol", "suspend", job)
    wait_for(lambda: state(run.dir) == "suspended", "the suspension")
    slurm("scontrol", "resume", job)
    run.reach(len(run.metrics()) + 2)
    slurm("scontrol", "requeuehold", job)
    wait_for(lambda: state(run.dir) == "queued", "the requeueing")
    assert any(b"queued" in line for line in follower.stdout) and follower.poll() is None
    slurm("scancel", job)
    last = follower.communicate(timeout=60)[0]
    assert b"stopped" in last and follower.returncode == 0, last


@on_the_site
def test_a_task_of_an_array_goes_on_alone(tmp):
    """The last task has the array's own id. The user's copy asks for the array in its text."""
    text = SCRIPT.read_text().replace("#SBATCH --requeue", "#SBATCH --array=0-1")
    text = text.replace('"$events" "$@"', '"$events" "$@" --run.dir="$FOLDER$SLURM_ARRAY_TASK_ID"')
    (tmp / "copy.sbatch").write_text(text)
    for mode in ("requeue", "no-requeue"):
        other, last = (Run(BRAID, tmp / f"{mode}{task}") for task in (0, 1))
        options = ["--parsable", f"--{mode}", f"--output={mode}%a.log", "--partition=hidden"]
        arguments = [f"BRAID_EVENTS={mode}%a.events", GOLDEN, ENDLESS, "--train.threads=1"]
        habits = {"SQUEUE_PARTITION": "test", "BRAID_BIN": BRAID, "FOLDER": mode}
        array = slurm("sbatch", *options, "copy.sbatch", *arguments, **habits)
        other.reach(2)
        last.reach(2)
        slurm("scancel", "--signal=USR1", "--batch", f"{array}_1")
        wait_for(lambda last=last: "resuming after" in last.log(), "the second attempt")
        wait_for(lambda: len(jobs()) == 2, "the first attempt's end")
        assert sorted(jobs("%K %P")) == ["0 hidden", "1 hidden"]
        assert other.log().count("starts attempt") == 1 and "stopped" not in other.log()
        assert ("a new job goes on" in last.log()) == (mode == "no-requeue")
        assert (tmp / f"{mode}0.events").exists() and (tmp / f"{mode}1.events").exists()
        cancel_all()
        drain()


@on_the_site
def test_attempts_without_events_are_bounded(tmp):
    """Without an environment, each new job must still count the attempts."""
    run = Run(BRAID, tmp / "run")
    submit(run, "--no-requeue", program="true", SBATCH_EXPORT="NONE")
    drain()
    assert re.findall(r"starts attempt (\d+)", run.log()) == ["1", "2"]
    assert "set BRAID_EVENTS" in run.log() and "giving up" not in run.log()
    assert not list(tmp.glob(".braid-*"))


@on_the_site
def test_a_sweep_sees_hidden_jobs_and_reports_a_cancelled_one(tmp):
    """Root sees hidden partitions anyway."""
    tmp.chmod(0o777)
    base = shutil.copytree(GOLDEN.parent, tmp / "base") / GOLDEN.name
    text = "[slurm]\npartition = hidden\nhold ="
    sweep = Sweep(tmp / "sweep", text, shutil.copy(BRAID, tmp), base)
    job = re.search(r"is job (\d+)", sweep.submit(user="nobody", SQUEUE_STATES="RUNNING"))[1]
    for habits in ({}, {"SQUEUE_PARTITION": "test"}, {"SQUEUE_NAMES": "x", "SQUEUE_USERS": "root"}):
        assert "is already in the queue" in sweep.submit(user="nobody", **habits)
    assert jobs("%u %P %T") == ["nobody hidden PENDING"] * 2
    slurm("scancel", job)
    drain()
    assert sweep.results() == ["failed"]
    assert sweep.results("error") == [f"Slurm has ended its job {job} as CANCELLED"]


@on_the_site
def test_a_sweep_overrules_defaults_that_would_break_it(tmp):
    sweep = Sweep(tmp / "sweep", "[point a]\n[point b]\ntrain.seed = 5\nslurm.export = NONE")
    habits = {
        "SBATCH_ARRAY_INX": "0-2",
        "SBATCH_DEBUG": "1",
        "SBATCH_ERROR": "elsewhere",
        "SBATCH_EXPORT": "NONE",
        "SBATCH_OPEN_MODE": "truncate",
        "SBATCH_WAIT": "1",
    }
    assert len(re.findall(r"is job \d+\n", sweep.submit(**habits))) == 2
    drain()
    assert sweep.results() == ["finished"] * 2 and not (sweep.dir / "elsewhere").exists()
    for log in sweep.dir.glob("runs/*/train.log"):
        assert log.read_text().startswith("sweep: starting")
        assert log.read_text().count("starts attempt") == 1


@on_the_site
def test_a_report_says_why_a_job_did_not_train(tmp):
    wrong = Sweep(tmp / "wrong", "")
    wrong.submit(BRAID_LAUNCHER='s"run')
    broken = Sweep(tmp / "broken", "")
    broken.submit(SLURM_MPI_TYPE="absent")
    drain()
    assert wrong.results() == broken.results() == ["failed"]
    assert "expected srun or mpirun" in wrong.results("error")[0]
    assert "srun ended with status" in broken.results("error")[0]


@on_the_site
def test_jobs_from_within_a_job_are_their_own(tmp):
    sweep = Sweep(tmp / "sweep", "[slurm]\nmem = 100")
    run = Run(BRAID, tmp / "run")
    plain = " ".join(map(str, ["sbatch --mem=100 --output=run.log", SCRIPT, *run.arguments]))
    (tmp / "outer.sh").write_text(
        "#!/bin/bash\n"
        f"srun --mpi=none {' '.join(map(str, sweep.command))}\n"
        f"BRAID_BIN={BRAID} srun --mpi=none {plain}\n"
    )
    path = wrap(tmp, ["srun"], f'env >{tmp}/"$SLURM_JOB_NAME".env; exec $real "$@"')
    options = ["--array=7", "--mem-per-cpu=10", "--ntasks-per-node=1", "--output=outer.log"]
    slurm("sbatch", *options, "outer.sh", PATH=path)
    drain()
    assert sweep.results() == ["finished"] and run.status()["state"] == "finished"
    inherited = next(tmp.glob("braid-*.env")).read_text()
    assert not re.search("^SLURM_(ARRAY|STEP|NTASKS_PER_NODE)", inherited, re.MULTILINE)


@on_the_site
def test_a_failing_squeue_is_no_empty_queue(tmp):
    sweep = Sweep(tmp / "sweep", "[slurm]\nhold =")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        text = Path(os.environ["SLURM_CONF"]).read_text() + "MessageTimeout=1\n"
        port = f"SlurmctldPort={deaf.getsockname()[1]}"
        (tmp / "down.conf").write_text(re.sub(r"SlurmctldPort=\d+", port, text))
        said = sweep.submit(1, SLURM_CONF=str(tmp / "down.conf"))
        assert "cannot tell which runs are in the queue" in said and not jobs()

        # The controller misses the last job's first question.
        once = f"[[ $SLURM_JOB_ID ]] && mkdir {tmp}/missed && SLURM_CONF={tmp}/down.conf"
        said = sweep.submit(PATH=wrap(tmp, ["squeue"], f'{once}\nexec $real "$@"'))
        slurm("scontrol", "release", re.search(r"is job (\d+)", said)[1])
        drain()
    assert (tmp / "missed").exists() and sweep.results() == ["finished"]


@on_the_site
def test_runs_beyond_the_submit_limit_wait(tmp):
    limit = f"""
        echo >>{tmp}/asked
        (($(squeue --noheader | wc -l) < 2)) && exec $real "$@"
        echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
        echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" >&2
        exit 1"""
    path = wrap(tmp, ["sbatch"], limit)
    sweep = Sweep(tmp / "sweep", "train.seed = 1, 2, 3, 4, 5\n[slurm]\nhold =")
    for done, news in ((0, "leaves out 3 runs"), (2, "leaves out 1 run")):
        said = sweep.submit(1, PATH=path)
        assert news in said and "QOSMaxSubmit" in said and "has failed" not in said, said
        assert sweep.results() == ["finished"] * done + ["pending"] * (5 - done)
        slurm("scontrol", "release", ",".join(jobs()))
        drain()
    assert len((tmp / "asked").read_text()) == 8  # Two jobs, a refusal and the last job, twice.
    slurm("scontrol", "release", re.search(r"is job (\d+)", sweep.submit(PATH=path))[1])
    drain()
    assert sweep.results() == ["finished"] * 5


@on_the_site
def test_a_sweep_follows_its_jobs_to_other_clusters(tmp):
    with cluster() as far:
        database = f"""
            declare -A confs=([local]={os.environ["SLURM_CONF"]} [far]={far})
            clusters=${{SLURM_CLUSTERS:-}} words=()
            for word; do
              if [[ $word == --clusters=* ]]; then clusters=${{word#*=}}; else words+=("$word"); fi
            done
            unset SLURM_CLUSTERS
            [[ $clusters ]] || exec $real "$@"
            for name in ${{clusters//,/ }}; do
              said=$(SLURM_CONF=${{confs[$name]}} $real "${{words[@]}}") || exit
              [[ $real == *squeue ]] || exec echo "$said;$name"
              printf 'CLUSTER: %s\\n%s\\n\\n' "$name" "$said"
            done"""
        path = wrap(tmp, ["sbatch", "squeue"], database)
        sweep = Sweep(tmp / "far", "[slurm]\nhold =")
        job = re.search(r"is job (\d+) on far", sweep.submit(PATH=path, SLURM_CLUSTERS="far"))[1]
        assert "is already in the queue" in sweep.submit(PATH=path)
        assert not jobs() and len(jobs(SLURM_CONF=far)) == 2
        slurm("scontrol", "release", job, SLURM_CONF=far)
        drain(SLURM_CONF=far)
        assert sweep.results() == ["finished"]

        text = "[point a]\nslurm.clusters = far\nslurm.hold =\n[point b]\ntrain.seed = 5"
        sweep = Sweep(tmp / "both", text)
        job = re.search(r"a is job (\d+) on far", sweep.submit(PATH=path))[1]
        wait_for(lambda: jobs("%r") == ["BeginTime"], "the last job to wait for the far one")
        assert "a is already in the queue" in sweep.submit(PATH=path)
        slurm("scontrol", "release", job, SLURM_CONF=far)
        drain(SLURM_CONF=far)
        slurm("scontrol", "update", f"job={jobs()[0]}", "StartTime=now")
        drain()
        assert sweep.results() == ["finished"] * 2


with cluster(SITE) as conf:
    os.environ["SLURM_CONF"] = conf
    runs.run_tests(globals())
