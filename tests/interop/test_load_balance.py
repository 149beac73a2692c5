"""The balance loss and the routers' bias, against DeepSeek-V3's formulas around transformers."""

import h5py
import numpy as np
import pytest
import torch
from judge import BATCH, SEQ_LEN, Judge, load, mean_loss
from models import save_model

WEIGHT, RATE = 0.5, 0.05


def balanced_steps(model, windows):
    """Each step's metrics, by their names in Braid."""
    mixtures = [layer.mlp for layer in model.model.layers if hasattr(layer.mlp, "experts")]
    top_k = model.config.num_experts_per_tok
    routed = []  # Each layer's scores and choices, as [sequences, tokens, experts].

    def record(mixture, x, indices):
        scores = (x @ mixture.gate.weight.T).sigmoid()
        chosen = torch.zeros_like(scores).scatter(1, indices, 1)
        routed.append([each.view(BATCH, SEQ_LEN, -1) for each in (scores, chosen)])

    for mixture in mixtures:
        mixture.experts.register_forward_pre_hook(lambda _, x, m=mixture: record(m, x[0], x[1]))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, (0.9, 0.95), 1e-6, 0)
    for batch in windows.split(BATCH):
        routed.clear()
        optimizer.zero_grad()
        loss = mean_loss(model, batch)
        terms, loads = [], []
        for scores, chosen in routed:
            shares = (scores / scores.sum(2, keepdim=True)).mean(1)
            best = torch.zeros_like(scores).scatter(2, scores.topk(top_k).indices, 1)
            terms.append((best.mean(1) / best.mean() * shares).sum(1).mean())
            loads.append(chosen.double().mean((0, 1)) / chosen.double().mean())
        (loss + WEIGHT * sum(terms)).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        for mixture, load_of in zip(mixtures, loads, strict=True):
            mixture.gate.e_score_correction_bias += RATE * (1 - load_of).round(decimals=9).sign()
        yield {
            "loss": loss.item(),
            "grad_norm": norm.item(),
            "balance_loss": (sum(terms) / len(terms)).item(),
            "max_load": [each.max().item() for each in loads],
            "min_load": [each.min().item() for each in loads],
        }


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(0, ""), (4, "expert=2 context=2"), (6, "tensor=2 pipeline=3"), (3, "expert=3 zero=3")],
)
def test_balancing_follows_the_paper(braid, tmp_path, ranks, layout):
    torch.set_num_threads(1)
    save_model(tmp_path / "hf", "deepseek_v3")
    judge, model = Judge(tmp_path), load(tmp_path / "hf")
    flags = [f"--moe.balance_loss={WEIGHT}", f"--moe.bias_rate={RATE}"]
    flags += [f"--parallel.{key}" for key in layout.split()]
    lines = judge.train(braid, tmp_path / "run", ranks, *flags)
    for line, expected in zip(lines, balanced_steps(model, judge.windows), strict=True):
        for name, value in expected.items():
            assert (line | line["moe"])[name] == pytest.approx(value, rel=2e-4, abs=1e-4), name
    with h5py.File(max(tmp_path.glob("run/checkpoints/*.h5"))) as checkpoint:
        for layer in 1, 2:
            name = f"layers.{layer}.mlp.gate.e_score_correction_bias"
            theirs = model.model.get_buffer(name)
            np.testing.assert_allclose(checkpoint["params"][name], theirs, atol=1e-6)
