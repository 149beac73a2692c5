"""Mixtures of experts, as the program trains, resumes, plans and reports them."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))
import runs  # noqa: E402
from reports import section  # noqa: E402
from runs import ROOT, Run  # noqa: E402

BRAID = os.path.abspath(sys.argv[1])
os.environ["OMP_NUM_THREADS"] = "1"
SMALL, LARGE = ROOT / "configs/moe.ini", ROOT / "configs/moe-27b.ini"
TINY = """[model]
layers = 3
hidden = 24
[moe]
experts = 5
ffn = 13
shared = 1
dense_layers = 1
scoring = sigmoid
bias_rate = 0.001
balance_loss = 0.01
capacity = 1
[data]
train = synthetic
valid = synthetic
seq_len = 13
[train]
steps = 8
global_batch = 7
micro_batch = 2
eval_tokens = 52
threads = 1
[optim]
eps = 1e-6
"""


def braid(*arguments):
    done = subprocess.run(
        [BRAID, *map(str, arguments)], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tiny(name, *flags):
    Path("tiny.ini").write_text(TINY)
    return Run(BRAID, Path(name).resolve(), *flags, config="tiny.ini")


def plan(config, ranks, *flags):
    return json.loads(
        braid("plan", config, "--json", "--train.threads=1", "--ranks", ranks, *flags)
    )


def weights(run):
    with h5py.File(run.checkpoint(8)) as checkpoint:
        return {name: tensor[()] for name, tensor in checkpoint["params"].items()}


def test_a_mixture_resumes_bit_for_bit_and_on_other_expert_ranks(tmp):
    two = "--parallel.expert=2"
    unbroken = tiny("unbroken", two).train(2)
    resumed = tiny("resumed", two).train(2, "--train.stop_after=3").train(2)
    assert resumed.bits() == unbroken.bits()
    assert [m["moe"] for m in resumed.metrics()] == [m["moe"] for m in unbroken.metrics()]
    assert weights(unbroken)["layers.1.mlp.gate.e_score_correction_bias"].any()

    moved = tiny("moved").train(2, two, "--train.stop_after=2")
    moved.train(3, "--parallel.expert=3", "--train.stop_after=4")
    moved.train(0, "--train.stop_after=6").train(4, two, "--parallel.zero=3")
    assert moved.status()["layout"]["expert"] == 2
    for name, tolerance in (("loss", 1e-5), ("grad_norm", 1e-3)):
        ours, theirs = ([m[name] for m in run.metrics()] for run in (moved, unbroken))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)
    ours = weights(moved)
    for name, tensor in weights(unbroken).items():
        np.testing.assert_allclose(ours[name], tensor, atol=1e-4, err_msg=name)


def test_the_plan_and_the_log_describe_the_run(tmp):
    flags = ("--parallel.expert=2", "--train.steps=2", "--train.eval_tokens=64")
    run = Run(BRAID, tmp / "run", *flags, config=SMALL).train(2)
    planned, last = plan(SMALL, 2, "--flops=1e10", *flags), run.metrics()[-1]
    assert planned["peak_bytes"] == run.status()["peak_bytes"]
    assert planned["parameters"] == run.status()["parameters"]
    assert planned["parameters"] - planned["active_parameters"] == 3 * (16 - 4) * 3 * 96 * 48
    assert planned["sent_bytes_are_estimated"]
    assert abs(planned["sent_bytes_per_step"] / last["sent_bytes"] - 1) < 0.2
    assert f"max load {max(last['moe']['max_load']):.2f}" in run.log()
    assert "a token goes to 4 of 16 experts" in run.log()
    assert "moe.experts = 16" in braid("inspect", run.dir)

    assert "for an even load" in braid("plan", SMALL, "--ranks=2", "--flops=1e10", *flags)
    text = braid("plan", SMALL, "--ranks=2", "--flops=1e10")
    assert "are active for each token" in text and "for an even load" not in text


def test_the_forecast_counts_the_chosen_experts_and_their_traffic(tmp):
    def seconds(ranks, *flags):
        return plan(SMALL, ranks, "--flops=1e10", *flags)["step_seconds"]

    assert seconds(1, "--moe.experts=32") < 1.1 * seconds(1) < seconds(1, "--moe.top_k=8")
    divided = ("--parallel.expert=2", "--latency=1e-9")
    assert 1.7 < seconds(1) / seconds(2, *divided, "--bandwidth=1TB") < 2.05
    slow = plan(SMALL, 2, "--flops=1e15", *divided, "--bandwidth=1e6")
    assert 0.8 < slow["step_seconds"] / (slow["sent_bytes_per_step"] / 1e6) < 1.01


def test_the_search_divides_the_experts_of_a_large_mixture(tmp):
    flags = ("--ranks-per-node=8", "--parallel.expert=8", "--memory.limit=75GiB")
    given = plan(LARGE, 256, *flags)
    best = given["best_layouts"][0]
    assert best["layout"]["expert"] > 1 and best["step_seconds"] <= given["step_seconds"]
    assert len({other["layout"]["expert"] for other in given["best_layouts"]}) > 1
    chosen = plan(LARGE, 256, *flags, *best["flags"].split())
    assert chosen["peak_bytes"] == best["peak_bytes"] <= 75 * 2**30
    assert chosen["step_seconds"] == best["step_seconds"]


def test_the_bench_times_the_matmuls_that_a_token_goes_through(tmp):
    Path("tiny.ini").write_text(TINY)
    flags = ("--model.head_dim=10", "--data.seq_len=10", "--train.global_batch=2", "--rounds=1")
    lines = map(json.loads, braid("bench", "step", "tiny.ini", "--json", *flags).splitlines())
    (products,) = (line for line in lines if line["what"] == "products")
    # Attention, the dense MLP, routers with two routed experts and a shared one, and the head.
    rows = 3 * 4 * 40 + 3 * 64 + 2 * (5 + 3 * 3 * 13) + 256
    assert products["flops"] == 6 * 20 * 24 * rows


def test_the_report_draws_each_layers_load(tmp):
    run = tiny("run", "--train.steps=20").train()
    loads = [line["moe"] for line in run.metrics()]
    with (run.dir / "metrics.jsonl").open("a") as file:
        file.write('{"step":21,"moe":{"max_load":[9],"min_load":"none"}}\n')
    braid("report", run.dir)
    (chart,) = section("Load of each layer", run.dir / "report.html")["charts"]
    drawn = {series["detail"]: series["points"] for series in chart["series"]}
    assert len(drawn) == 4
    assert drawn["Layer 1, busiest"] == [[i + 1, x["max_load"][0]] for i, x in enumerate(loads)]
    assert drawn["Layer 2, idlest"] == [[i + 1, x["min_load"][1]] for i, x in enumerate(loads)]

    balance = section("Balance of the experts", run.dir / "report.html")
    most = np.mean([x["max_load"] for x in loads[-2:]], axis=0)
    assert balance["table"][1][1] == f"{most.max():.2f}" and len(balance["charts"]) == 4
    np.testing.assert_allclose(balance["charts"][0]["series"][0]["points"], np.c_[[1, 2], most])

    dense = tiny("dense", "--moe.experts=0").train()
    braid("report", dense.dir)
    assert section("Balance of the experts", dense.dir / "report.html") is None


def test_a_sweep_fits_each_mixtures_law_to_its_active_parameters(tmp):
    Path("tiny.ini").write_text(TINY.replace("ffn = 13\n", ""))
    lists = "model.hidden = 16, 32\nmoe.experts = 0, 4, 8\ntrain.steps = 2\n"
    Path("s.ini").write_text("[sweep]\nbase = tiny.ini\n" + lists)
    braid("sweep", "s.ini", "--dir=out", "--mpirun=" + " ".join(runs.MPIRUN))
    with open("out/results.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        assert int(row["parameters"]) == Run(BRAID, "out/" + row["folder"]).status()["parameters"]
        assert (row["active_parameters"] == row["parameters"]) == (row["moe.experts"] == "0")
    size = section("Loss and size", "out/report.html")
    assert [row[:2] for row in size["table"][1:]] == [[f"moe.experts={n}", "2"] for n in (0, 4, 8)]
    dots = {x for s in size["charts"][0]["series"] if s["style"] == "dots" for x, _ in s["points"]}
    assert dots == {int(row["active_non_embedding_parameters"]) for row in rows}

    # A table from a release without the last two columns is Braid's own, and is replaced.
    heading = Path("out/results.csv").read_text().splitlines()[0]
    Path("out/results.csv").write_text(heading.rsplit(",", 2)[0] + "\n")
    braid("report", "out")
    assert not Path("out/results.csv.kept").exists()


runs.run_tests(globals())
