"""Spikes, the ways past them, and restarted schedules, through the real program."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
from runs import Run, run_tests

BRAID = sys.argv[1]
SEQ_LEN, BATCH, VOCAB = 16, 8, 64
STEP_TOKENS = SEQ_LEN * BATCH
CONFIG = f"""
[model]
residual = plain
vocab = {VOCAB}
layers = 1
hidden = 32
heads = 2
ffn = 32
[data]
train = a.u16, bad.u16, c.u16
valid = valid.u16
seq_len = {SEQ_LEN}
shuffle = false
[train]
steps = 160
global_batch = {BATCH}
micro_batch = 2
reproducible = true
[optim]
lr = 0.02
warmup = 10
clip = 0
[checkpoint]
every = 20
keep = 1
"""
PLANTED = list(range(101, 107))


def walk(seed, tokens):
    """Each token is one of two that may follow the last. None is above 31."""
    return np.cumsum(np.random.default_rng(seed).integers(1, 3, tokens)) % 32


def plant():
    """Steps 101 to 106 read bad.u16. Without it, the other steps read exactly what they did."""
    rest = walk(2, 100 * STEP_TOKENS)
    bad = 31 - walk(3, len(PLANTED) * STEP_TOKENS)
    bad[0] = rest[0]
    files = {"a": walk(1, 100 * STEP_TOKENS), "bad": bad, "c": rest, "valid": walk(4, 2000)}
    for name, tokens in files.items():
        tokens.astype("u2").tofile(f"{name}.u16")
    Path("run.ini").write_text(CONFIG)


def new_run(name, *flags):
    return Run(BRAID, name, *flags, config="run.ini")


def marked(run, name):
    return [line["step"] for line in run.metrics() if line.get(name)]


def column(run, name):
    return [line[name] for line in run.metrics()]


def history(run):
    with h5py.File(run.checkpoint(run.saved()[-1])) as checkpoint:
        return json.loads(checkpoint.attrs["history"])


def listed(run, step):
    with (run.dir / f"spikes/step-{step:08}.csv").open() as table:
        return [(file, int(first), int(last)) for file, first, last in list(csv.reader(table))[1:]]


def test_bad_batches_are_named_and_there_are_two_ways_past_them(here):
    plant()
    clean = new_run("clean", "--data.train=a.u16,c.u16").train()
    assert "warning" not in clean.log() and clean.saved() == [160]
    assert re.search(
        r"step 160/160  loss .* left  valid loss .*  lr 0.002  grad norm ", clean.log()
    )

    hit = new_run("hit").train(2, "--train.stop_after=130")
    for i, step in enumerate(PLANTED):
        tokens = f"{i * STEP_TOKENS}-{min((i + 1) * STEP_TOKENS, 6 * STEP_TOKENS - 1)}"
        line = f"warning: spike at step {step}: .*{here}/bad.u16 at tokens {tokens}"
        assert re.search(line, hit.log()), hit.log()
    assert listed(hit, 102) == [(str(here / "bad.u16"), STEP_TOKENS, 2 * STEP_TOKENS)]
    assert marked(hit, "spike") == PLANTED and not marked(hit, "skipped")
    advice = re.search(r"took steps .*(--train.branch=\S+) .*(--data.skip_steps=\S+),", hit.log())
    assert advice and advice[2].endswith("=101-106"), hit.log()
    assert hit.train().saved() == [80, 100, 160] and listed(hit, 101)

    advised = new_run("advised", *advice.groups()).train()
    skipping = new_run("skipping", advice[1], "--optim.skip_above=3").train()
    assert "warning" not in advised.log() and marked(skipping, "skipped") == PLANTED
    assert "to get past it" not in skipping.log()
    harm = [
        abs(run.metrics()[-1]["valid_loss"] - clean.metrics()[-1]["valid_loss"])
        for run in (hit, advised, skipping)
    ]
    assert harm[0] > 0.03 and max(harm[1:]) < 0.01, harm

    assert new_run("exact", "--data.skip_steps=101-106").train(2).bits() == clean.bits()
    assert hit.train(0, "--train.steps=161", "--checkpoint.keep_spikes=0").saved() == [161]


def test_a_checkpoint_from_before_a_harmful_update_is_kept(_):
    plant()
    leap = ["--optim.schedule=step", "--optim.milestones=0.495:100,0.5:1", "--train.steps=200"]
    run = new_run("run", "--data.train=a.u16,c.u16", *leap, "--checkpoint.keep=2").train()
    assert marked(run, "spike")[0] == 101 and run.saved()[:2] == [80, 100]
    assert "If the update of step 100 did the harm, take step-00000080.h5" in run.log()
    average = [BRAID, "average", run.dir, "--last=3", "--output=mean.h5"]
    assert "has only 2" in subprocess.run(average, capture_output=True, text=True).stderr


def test_spikes_from_one_log_are_skipped_together(_):
    plant()
    files = "--data.train=a.u16,bad.u16,short.u16,worse.u16,c.u16"
    walk(7, 40 * STEP_TOKENS).astype("u2").tofile("short.u16")
    (63 - walk(8, 2 * STEP_TOKENS)).astype("u2").tofile("worse.u16")
    first = new_run("first", files, "--data.skip_steps=101-106").train()
    assert marked(first, "spike")[0] == 141 and "skip_steps=101-106,147-" in first.log()
    assert not marked(new_run("both", files, "--data.skip_steps=101-106,146-149").train(), "spike")


def test_skipping_goes_on_across_resumes_on_any_ranks(_):
    plant()
    whole = new_run("whole", "--optim.skip_above=3").train()
    broken = new_run("broken", "--optim.skip_above=3")
    for ranks, stop in ((2, 100), (3, 103), (0, 107), (2, 0)):
        broken.train(ranks, f"--train.stop_after={stop}")
    assert marked(broken, "skipped") == PLANTED and broken.saved() == [100, 160]
    assert broken.bits() == whole.bits() and history(broken) == history(whole)
    assert history(whole)["spikes"]["skipped_updates"] == 6


def test_a_batch_that_is_not_finite_is_skipped_but_broken_weights_are_not(_):
    plant()
    np.full(len(PLANTED) * STEP_TOKENS, 40, "u2").tofile("bad.u16")
    start = new_run("start").train(0, "--train.stop_after=100")

    def spoil(name, rows):
        """Only those tokens use channel 0, which overflows in the first norm."""
        shutil.copy(start.checkpoint(100), name)
        with h5py.File(name, "r+") as checkpoint:

            def edit(tensor, index, value):
                checkpoint[tensor][index] = value
                checkpoint[tensor].attrs.pop("checksum", None)

            edit("params/embed_tokens.weight", np.s_[:, 0], 0)
            edit("params/embed_tokens.weight", (rows, 0), 100)
            edit("params/layers.0.input_layernorm.weight", 0, 3e38)
            for matrix in "qkv":
                edit(f"params/layers.0.self_attn.{matrix}_proj.weight", np.s_[:, 0], 0)
        frozen = "--train.freeze=embed_tokens.*,*.input_layernorm.*,*.self_attn.*"
        return f"--train.branch={name}", "--data.valid=", frozen

    rare = spoil("rare.h5", 40)
    ended = new_run("ended", *rare).train(status=1)
    assert "diverged at step 101" in ended.log() and "bad.u16 at tokens 0-128" in ended.log()
    skipping = new_run("skipping", *rare, "--optim.skip_above=100").train(2)
    assert marked(skipping, "skipped") == PLANTED and skipping.metrics()[0]["grad_norm"] is None
    assert skipping.metrics()[-1]["loss"] < 0.8

    stuck = new_run("stuck", *spoil("all.h5", slice(None)), "--optim.skip_above=100")
    assert "diverged at step 133" in stuck.train(status=1).log()
    status = subprocess.run([BRAID, "status", stuck.dir], capture_output=True, text=True)
    assert "skipped the last 32 steps" in status.stdout, status


def test_skip_steps_may_change_only_for_steps_to_come(_):
    plant()
    blend = ["--source.a.train=a.u16", "--source.c.train=c.u16", "--source.c.weight=0.37"]
    flags = [*blend, "--data.shuffle=true", "--optim.lr=0", "--train.steps=20"]
    plain = new_run("plain", *flags).train()
    run = new_run("run", *flags, "--train.stop_after=10")
    run.train(0, "--data.skip_steps=3-5", "--train.stop_after=3")
    for steps in ("", "3-4", "3-6", "3-5,2"):
        assert (
            "data.skip_steps was 3-5 and"
            in run.train(0, f"--data.skip_steps={steps}", status=2).log()
        )
    assert "warning" not in run.train(2, "--data.skip_steps=3-5,7-8,8-9").log()
    read = [1, 2, 6, *range(10, 17)]
    assert column(run, "loss") == [plain.metrics()[step - 1]["loss"] for step in read]
    assert column(run, "tokens") == column(plain, "tokens")[:10]
    for name in "ac":
        each = np.diff([0] + [tokens[name] for tokens in column(plain, "source_tokens")])
        assert run.metrics()[-1]["source_tokens"][name] == sum(each[step - 1] for step in read)

    branch = new_run("branch", *flags, "--train.branch=run", "--data.skip_steps=9-12,15")
    assert "its parent's place in the data" in branch.train(0, "--train.stop_after=11").log()
    assert column(branch, "loss") == [plain.metrics()[17]["loss"]]


def test_the_list_holds_what_a_shuffled_and_packed_blend_read(_):
    plant()
    np.concatenate([walk(5, 4000), [50] * 400, walk(6, 4000)]).astype("u2").tofile("odd.u16")
    blend = [
        "--source.a.train=a.u16,c.u16",
        "--source.odd.train=odd.u16",
        "--source.odd.weight=0.05",
    ]
    packing = ["--data.packing=whole", "--data.eos=0", "--data.shuffle=true"]
    run = new_run("run", *blend, *packing, "--train.steps=400", "--optim.skip_above=2.5").train()
    skipped = marked(run, "skipped")
    holds_the_run_of_50s = [
        any(
            file.endswith("odd.u16") and first < 4400 and last >= 4000 for file, first, last in rows
        )
        for rows in (listed(run, step) for step in skipped)
    ]
    assert len(skipped) >= 3 and all(holds_the_run_of_50s), run.log()
    assert "other place" in run.log()


def test_a_branch_restarts_its_schedule_also_once_its_parent_is_gone(_):
    plant()
    steps = ["--optim.schedule=step", "--optim.milestones=0.5:0.5, 0.75:0.25", "--optim.warmup=2"]
    parent = new_run("parent", *steps, "--train.steps=8").train()
    rates = [0.01, 0.02, 0.02, 0.02, 0.01, 0.01, 0.005, 0.005]
    assert column(parent, "lr") == rates
    flags = [*steps, "--train.steps=16"]
    branch = new_run("branch", *flags, "--train.branch=parent", "--optim.restart=true")
    log = branch.train(0, "--train.stop_after=9").log()
    assert "jumps from 0.005 at step 8 to 0.01 at step 9" in log
    shutil.rmtree("parent")
    assert column(new_run("twig", *flags, "--train.branch=branch").train(), "lr") == rates[1:]
    assert column(branch.train(2), "lr") == rates
    log = branch.train(0, "--train.steps=40", "--train.stop_after=17").log()
    assert "jumps from 0.005 at step 16 to 0.02 at step 17, a factor of 4" in log


run_tests(globals())
