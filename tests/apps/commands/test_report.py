"""What a report concludes from made-up runs, and from runs with a budget of FLOPs."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
import runs  # noqa: E402
from reports import fake_run, report_in, section  # noqa: E402

BRAID = os.path.abspath(sys.argv[1])


def braid(*arguments, status=0):
    done = subprocess.run(
        [BRAID, *map(str, arguments)], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def findings():
    braid("report", "out")
    return "\n".join(report_in("out/report.html")["findings"])


def add(form, seed, loss, **settings):
    folder = Path("out", "-".join(map(str, (form, seed, *settings.values()))))
    fake_run(folder, loss=loss, model_residual=form, train_seed=seed, **settings)
    return folder


def fail(folder, error):
    status = json.loads((folder / "status.json").read_text())
    (folder / "status.json").write_text(json.dumps(status | {"state": "failed", "error": error}))


def test_a_verdict_needs_three_seeds_and_an_interval_without_zero(tmp):
    verdicts = "One seed is too few", "Two seeds are too few", "mhc beats plain", "is not shown to"
    for seed, (gap, verdict) in enumerate(zip((-0.1, -0.101, -0.099, 0.5), verdicts)):
        add("plain", seed, 3 + seed)
        add("mhc", seed, 3 + seed + gap)
        assert verdict in findings()
    assert "No runs compare at equal FLOPs" in findings()
    needs = dict(section("Left out")["table"])
    assert "train.flops" in needs["Iso-FLOP curves"] and all(needs.values())


def test_each_form_is_at_its_best_rate_and_the_tuning_seed_is_left_out(tmp):
    for form, best, gap in (("plain", 0.01, 0), ("mhc", 0.02, -0.1), ("hc", 0.04, 0.1)):
        for rate in (0.005, 0.01, 0.02, 0.04):
            add(form, 0, 2 + math.log(rate / best) ** 2, optim_lr=rate)
        for seed in (1, 2, 3):
            add(form, seed, 3 + gap * (1 + (seed - 2) / 100), optim_lr=best)
    fail(add("hc", 0, 0, optim_lr=0.001), "training diverged at step 3")
    fail(add("mhc", 0, 0, optim_lr=0.001), "the disk is full")
    text = findings()
    assert "the lowest loss is: mhc; plain; hc." in text and "For 1 of 3 settings" in text
    assert "1 run diverged: hc-0-0.001." in text and "not by diverging: mhc-0-0.001." in text
    rows = {row[0]: row for row in section("Residual forms")["table"]}
    assert (
        rows["mhc, lr=0.02"][1:3] == ["3", "-0.1"] and rows["mhc, lr=0.02"][5] == "plain, lr=0.01"
    )
    rates = section("Final loss against the settings")
    assert {row[0]: row[4] for row in rates["table"]}["hc, lr=0.04"] == "No higher rate was tried."
    series = {(one["name"], one["style"]): one["points"] for one in rates["charts"][0]["series"]}
    assert series["mhc", "line"][2] == [0.02, 2] and series["hc", "cross"][0][0] == 0.001
    assert ("mhc", "cross") not in series

    add("plain", 0, 1, optim_lr=0.002)
    findings()
    assert "lr=0.002 did better" in str(section("Final loss against the settings")["table"])


def test_ablations_are_compared_with_their_form_and_no_caveat_is_lost(tmp):
    for seed in (1, 2, 3):
        add("hc", seed, 3.1 + seed / 1000, mhc_res="fixed", optim_lr=0.5)
        add("hc", seed, 3, mhc_res="dynamic")
        fail(add("hc", seed, 1, mhc_res="static"), "training diverged at step 3")
    fixed, static = (
        line
        for line in findings().splitlines()
        if "tokens and" not in line and line.startswith("At equal tokens, hc (")
    )
    assert "hc (res fixed) loses to hc" in fixed and "rates differ: 0.5 against" in fixed
    assert "hc (res static) DIVERGED in 3 seeds" in static
    flags = "--mhc.post=fixed", f"--run.dir={tmp / 'run'}"
    assert "keeps all streams equal" in braid("train", runs.GOLDEN, *flags)


def test_equal_flops_lie_between_two_lengths(tmp):
    flags = "--train.init=", "--train.steps=1", "--model.streams=2"
    flops = {
        form: runs.Run(BRAID, tmp / form, *flags, f"--model.residual={form}").train().metrics()
        for form in ("plain", "mhc")
    }
    ratio = flops["mhc"][0]["flops"] / flops["plain"][0]["flops"]
    assert 1.1 < ratio < 2
    shape = {"model_vocab": 37, "model_layers": 3, "model_hidden": 24, "model_heads": 6}
    shape |= {"model_kv_heads": 3, "model_ffn": 29, "data_seq_len": 13, "model_streams": 2}
    for steps in (1000, 1999):
        add("plain", 1, 9 - math.log(steps), train_steps=steps, **shape)
    add("mhc", 1, 9 - math.log(1000), train_steps=1000, **shape)
    findings()
    at_tokens, at_flops = section("Residual forms")["table"][1:]
    assert (at_tokens[2], at_tokens[4]) == ("+0", "tokens")
    assert (at_flops[2], at_flops[4]) == (f"{math.log(ratio):+.3g}", "FLOPs")


def test_a_budget_of_flops_gives_the_fewest_steps_that_use_it_up(tmp):
    run = runs.Run(BRAID, tmp / "run", "--train.flops=3e7").train(0, "--train.stop_after=2").train()
    *_, before, last = run.metrics()
    assert before["flops"] < 3e7 <= last["flops"] and run.status()["state"] == "finished"
    assert "follows the new length" in braid("train", run.dir / "config.ini", "--train.flops=5e7")
    assert run.metrics()[-2]["flops"] < 5e7 <= run.metrics()[-1]["flops"]
    for other in ("steps=9", "tokens=100", "epochs=1"):
        refusal = braid("plan", runs.GOLDEN, "--train.flops=3e7", f"--train.{other}", status=2)
        assert "keep one" in refusal


def test_an_iso_flop_study_gives_the_saving(tmp):
    for form, speed_up in (("plain", 1), ("mhc", 2)):
        for flops, best in ((1e9, 16), (4e9, 32)):
            for hidden in (best // 2, best, 2 * best):
                for seed in (1, 2, 3):
                    loss = (speed_up * flops) ** -0.1 * (hidden / best + best / hidden) ** 0.1
                    add(form, seed, 9 * loss, train_flops=flops, model_hidden=hidden)
    text = findings()
    ratio = float(text.split("plain needs ")[1].split()[0])
    assert math.isclose(ratio, 2, rel_tol=0.02) and "mhc saves compute" in text
    assert "At equal FLOPs, mhc beats plain" in text and "mean of its 6 settings" in text
    assert len(section("Iso-FLOP curves")["charts"]) == 3 and section("Loss and size") is None


def test_a_fit_by_which_larger_is_worse_is_flagged(tmp):
    for hidden in (8, 16, 32):
        add("plain", 1, 2 + hidden / 100, model_hidden=hidden)
    assert "larger is worse" in findings()
    assert "LARGER IS WORSE" in section("Loss and size")["table"][1][4]


def test_a_report_averages_only_seeds(tmp):
    for seed in (1, 2):
        fake_run(f"forms/z{seed}", model_residual="hc", train_seed=seed)
        for iters in (seed, 3):
            fake_run(f"forms/{iters}-{seed}", loss=iters, train_seed=seed, mhc_sinkhorn_iters=iters)
    braid("report", "forms")
    rows = section("Residual forms", "forms/report.html")["table"][1:]
    assert sorted(row[1:3] for row in rows) == [["1", "+3"], ["1", "+4"], ["2", "+2"]]

    for size, min_lr in ((8, 0), (8, 1e-4), (16, 0), (16, 1e-4)):
        fake_run(f"sizes/{size}-{min_lr}", model_hidden=size, optim_min_lr=min_lr)
    braid("report", "sizes")
    assert len(section("Loss and size", "sizes/report.html")["table"]) == 3

    for ranks, batch, speed in ((1, 4, 100), (2, 4, 150), (1, 8, 200), (2, 8, 400)):
        fake_run(f"ranks/{ranks}-{batch}", ranks, speed, train_global_batch=batch)
    braid("report", "ranks")
    curves = section("Scaling over ranks", "ranks/report.html")["charts"][0]["series"]
    assert [curve["points"][-1] for curve in curves[:2]] == [[2, 1.5], [2, 2]]


def test_a_report_counts_all_runs_and_draws_the_best(tmp):
    for seed in range(150):
        for form, loss in (("plain", seed + 2), ("mhc", seed + 1.5)):
            fake_run(f"out/{form}{seed}", loss=loss, model_residual=form, train_seed=seed)
    braid("report", "out")
    assert len(section("Runs")["table"]) == 301
    assert section("Residual forms")["table"][1][1:3] == ["150", "-0.5"]
    curves = section("Loss")["charts"][0]["series"]
    assert {curve["name"] for curve in curves} == {
        f"{form}{seed}" for form in ("plain", "mhc") for seed in range(50)
    }


runs.run_tests(globals())
