"""Muon, groups of weights and the z-loss, against torch.optim."""

from fnmatch import fnmatch

import h5py
import numpy as np
import pytest
import torch
from judge import BATCH, Judge, load
from models import save_model

RATE, DECAY, Z_LOSS = 2e-3, 0.3, 0.02
FROZEN, UNDECAYED = ["layers.0.self_attn.*", "layers.2.mlp.experts.1.*"], "*.o_proj.weight"
SCALES = {"embed_tokens.*": 0.5, "layers.1.*": 3}


def split_experts(model):
    """Returns the weights by Braid's names. Each expert's matrices are views of transformers'."""
    views = {}
    for name, weight in model.named_parameters():
        stem, _, last = name.removeprefix("model.").rpartition(".")
        if weight.ndim < 3:
            views[f"{stem}.{last}"] = weight, ...
            continue
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        rows = weight.shape[1] // len(parts)
        for expert in range(len(weight)):
            for i, part in enumerate(parts):
                index = expert, slice(i * rows, (i + 1) * rows)
                views[f"{stem}.{expert}.{part}.weight"] = weight, index
    return views


def optimizer_of(name, weight, method):
    lr = RATE * next((factor for glob, factor in SCALES.items() if fnmatch(name, glob)), 1)
    decay = DECAY * (weight.ndim == 2 and not fnmatch(name, UNDECAYED))
    if method == "muon" and "_proj" in name and weight.ndim == 2:
        return torch.optim.Muon([weight], lr, decay, adjust_lr_fn="match_rms_adamw")
    return torch.optim.AdamW([weight], lr, (0.9, 0.95), 1e-6, decay)


def train(model, windows, method):
    """Returns each step's metrics, and the weights at the end."""
    views = split_experts(model)
    weights = {name: whole.detach()[index] for name, (whole, index) in views.items()}
    trained = [name for name in weights if not any(fnmatch(name, glob) for glob in FROZEN)]
    optimizers = [optimizer_of(name, weights[name], method) for name in trained]
    lines = []
    for batch in windows.split(BATCH):
        model.zero_grad()
        logits = model(batch[:, :-1], use_cache=False).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten())
        z_loss = logits.logsumexp(1).square().mean()
        (loss + Z_LOSS * z_loss).backward()
        for name in trained:
            weights[name].grad = views[name][0].grad[views[name][1]].clone()
        norm = torch.nn.utils.clip_grad_norm_([weights[name] for name in trained], 1)
        for optimizer in optimizers:
            optimizer.step()
        lines.append({"loss": loss.item(), "z_loss": z_loss.item(), "grad_norm": norm.item()})
    return lines, weights


@pytest.mark.parametrize(
    ("kind", "method", "ranks", "flags"),
    [
        ("qwen3_moe", "adamw", 2, "parallel.pipeline=2"),
        ("qwen3_moe", "muon", 0, ""),
        ("qwen3_moe", "muon", 6, "parallel.tensor=3 parallel.zero=3 comm.bucket_size=500"),
        ("deepseek_v3", "muon", 8, "parallel.tensor=2 parallel.expert=2 parallel.zero=3"),
        ("deepseek_v3", "muon", 2, "parallel.tensor=2 train.device=cuda-emulated"),
    ],
)
def test_the_update_is_that_of_torch(braid, tmp_path, monkeypatch, kind, method, ranks, flags):
    torch.set_num_threads(1)
    save_model(tmp_path / "hf", kind)
    judge, model = Judge(tmp_path), load(tmp_path / "hf")
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # An f32 model stays in f32.
    expected, weights = train(model, judge.windows, method)
    settings = [f"optim.name={method}", f"optim.weight_decay={DECAY}", f"optim.z_loss={Z_LOSS}"]
    settings += [f"train.freeze={','.join(FROZEN)}", f"optim.no_decay={UNDECAYED}", *flags.split()]
    settings += ["optim.lr_scale=" + ",".join(f"{glob}:{by}" for glob, by in SCALES.items())]
    lines = judge.train(braid, tmp_path / "run", ranks, *(f"--{one}" for one in settings))
    for line, theirs in zip(lines, expected, strict=True):
        assert {name: line[name] for name in theirs} == pytest.approx(theirs, rel=1e-4)
    with h5py.File(max(tmp_path.glob("run/checkpoints/*.h5"))) as checkpoint:
        for name, weight in weights.items():
            np.testing.assert_allclose(checkpoint["params"][name], weight, atol=1e-4, err_msg=name)
