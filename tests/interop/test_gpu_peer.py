"""The peers of scripts/compare_gpu.py compute the model, and the script runs to its end."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from conftest import ROOT

sys.path.append(str(ROOT / "scripts/reference"))
import gpu_peer  # noqa: E402
import model  # noqa: E402


@pytest.mark.parametrize("name", [None, "compiled", "braid_mhc"])
def test_the_peer_is_traced_whole_and_has_the_references_gradients(name, monkeypatch):
    monkeypatch.setattr(gpu_peer, "compiled", partial(gpu_peer.compiled, backend="eager"))
    torch.manual_seed(0)
    sizes = model.Model("mhc" if name else "plain", 32, 2, 32, 4, 2, 24, tie_embeddings=bool(name))
    trainer = gpu_peer.Trainer(sizes, False, 9, "cpu")
    weights = [weight.requires_grad_(False).mul_(5) for weight in trainer.params.values()]
    weights = [weight.requires_grad_() for weight in weights]
    window = torch.randint(32, (3, 10))
    losses = (
        trainer.loss(window, name and gpu_peer.MIXINGS[name](), torch.float32),
        model.loss(trainer.params, sizes, window),
    )
    found, wanted = ((loss, *torch.autograd.grad(loss, weights)) for loss in losses)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)


@torch.compiler.set_stance("force_eager")
def test_a_peer_that_is_wrong_is_not_timed():
    right = gpu_peer.for_inductor()
    wrong = gpu_peer.Mixing(right.pre, lambda x, res, *rest: right.post(x, res.mT, *rest))
    with pytest.raises(ValueError, match="result 0 differs from the reference"):
        gpu_peer.boundary(wrong, 70, 16, "cpu")


@pytest.mark.skipif(
    not (ROOT / "build/lib/braid/libbraid_cuda_emulated.so").exists(), reason="it needs nvcc"
)
@pytest.mark.parametrize(
    ("what", "rows"),
    [
        ("boundary", ["| compiled |", "| braid_mhc |", "Result: a boundary takes"]),
        ("profile", ["| mhc_backward | 0.00 |", "| linear |", "Result: the costliest op is"]),
        ("step", ["| PyTorch mhc, compiled |", "| FlashAttention |", "of the peak, 2 TFLOP/s"]),
    ],
)
def test_the_comparison_is_rehearsed_on_the_emulator(what, rows):
    flags = ["--device=cuda-emulated", "--tokens=16", "--hidden=64", "--rounds=1", "--peak=2"]
    flags += ["--config", ROOT / "tests/data/tiny-gpu.ini"]
    printed = subprocess.check_output(
        [sys.executable, "-B", ROOT / "scripts/compare_gpu.py", what, *flags],
        env=os.environ | {"TORCH_COMPILE_DISABLE": "1"},
        text=True,
    )
    assert [row for row in rows if row not in printed] == []
