"""The PyTorch package, as it is installed."""

import configparser
import dataclasses
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import braid_mhc
import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT
from torch.utils.checkpoint import checkpoint

sys.path.append(str(ROOT / "scripts/reference"))
import mhc  # noqa: E402
import model  # noqa: E402

GOLDEN = ROOT / "tests/data/golden"
INPUTS = {
    "pre": ("x", "phi", "alpha", "bias"),
    "post": ("x", "res", "out", "post"),
    "shifted": ("x", "out", "pre", "post", "res", "phi", "alpha", "bias", "gain"),
}
OUTPUTS = {
    "pre": ("block_in", "post", "res"),
    "post": ("y",),
    "shifted": ("y", "pre", "post", "res", "block_in"),
}
WEIGHTS, ACTIVATIONS = ("phi", "alpha", "bias", "gain"), ("x", "y", "out", "block_in")
with h5py.File(GOLDEN / "operators.h5") as golden:
    CASES = list(golden)

every_operator = pytest.mark.parametrize("op", INPUTS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=needs_gpu)])
def device(request):
    return "cuda" if request.param == "gpu" else "cpu"


def apply(op, inputs, options=None, package=braid_mhc):
    if op == "post":
        return (package.mhc_post(*inputs),)
    return getattr(package, f"mhc_{op}")(*inputs, options or package.Options())


def draw(op, lead=(5,), dtype=torch.float32, n=3, d=10, device="cpu"):
    torch.manual_seed(0)
    shapes = {"x": (*lead, n, d), "out": (*lead, d), "pre": (*lead, n), "post": (*lead, n)}
    shapes |= {"res": (*lead, n, n), "phi": (n * (n + 2), n * d), "bias": (n * (n + 2),)}
    shapes |= {"alpha": (3,), "gain": (d,)}
    tensors = {name: 0.3 * torch.randn(shapes[name], device=device) for name in INPUTS[op]}
    return [(t.to(dtype) if k in ACTIVATIONS else t).requires_grad_() for k, t in tensors.items()]


def results(run, inputs):
    outputs = run(*inputs)
    loss = sum(output.float().sin().sum() for output in outputs)
    return *outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)


@every_operator
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_and_gradients_are_golden(op, case, dtype, device):
    if (case, op, dtype) == ("steep", "shifted", torch.bfloat16):
        dtype = torch.float32  # Its rounded streams move its steep mappings too far.
    with h5py.File(GOLDEN / "operators.h5") as file:
        options = {k: v.tolist() for k, v in file[case].attrs.items()}
        arrays = {g: {k: v[()] for k, v in group.items()} for g, group in file[case][op].items()}

    def tensors(group, names):
        kinds = [dtype if name in ACTIVATIONS else torch.float32 for name in names]
        return [
            torch.tensor(arrays[group][k], dtype=kind, device=device)
            for k, kind in zip(names, kinds)
        ]

    inputs = [tensor.requires_grad_() for tensor in tensors("in", INPUTS[op])]
    outputs = apply(op, inputs, braid_mhc.Options(**options))
    gradients = torch.autograd.grad(outputs, inputs, tensors("grad_out", OUTPUTS[op]))
    for group, names, found in (("out", OUTPUTS[op], outputs), ("grad_in", INPUTS[op], gradients)):
        for name, tensor in zip(names, found, strict=True):
            expected = arrays[group][name]
            assert tensor.shape == expected.shape
            rows = expected.reshape(1 if name in WEIGHTS else len(expected), -1)
            error = abs(tensor.detach().float().cpu().numpy().reshape(rows.shape) - rows)
            scale = np.maximum(abs(rows).max(1, keepdims=True), 1)
            assert (error / scale).max() < (2e-5 if dtype == torch.float32 else 3e-2), name


@every_operator
@pytest.mark.parametrize(("lead", "dtype"), [((2, 3), torch.float32), ((0,), torch.bfloat16)])
def test_opcheck(op, lead, dtype, device):
    options = () if op == "post" else (5, True, 1e-6, 1e-6, -0.2, 0.3)
    torch.library.opcheck(
        getattr(torch.ops.braid_mhc, f"mhc_{op}"), (*draw(op, lead, dtype, device=device), *options)
    )


@every_operator
@pytest.mark.parametrize("lead", [(), (0,), (2, 0), (2, 1, 19)])
def test_any_leading_dimensions_and_strides(op, lead, device):
    def flat(*inputs):
        rows = [
            t if k in WEIGHTS else t[None].flatten(0, len(lead)) for k, t in zip(INPUTS[op], inputs)
        ]
        return [t.reshape(lead + t.shape[1:]) for t in apply(op, rows, package=mhc)]

    def strided(*inputs):
        return apply(op, [torch.stack((t, t), -1)[..., 1] for t in inputs])

    inputs = draw(op, lead, device=device)
    torch.testing.assert_close(
        results(strided, inputs), results(flat, inputs), atol=2e-4, rtol=1e-4
    )


@pytest.mark.parametrize("op", ["pre", "shifted"])
def test_any_one_output_may_be_all_that_is_used(op, device):
    inputs = draw(op, device=device)
    for i in range(len(OUTPUTS[op])):
        ours, theirs = (
            results(lambda *a, i=i, p=p: [apply(op, a, package=p)[i]], inputs)
            for p in (braid_mhc, mhc)
        )
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@every_operator
def test_compiled_checkpointed_and_on_other_threads(op, device):
    def run(*inputs):
        return apply(op, inputs, braid_mhc.Options(clamp=(-0.3, 0.3)))

    inputs = draw(op, (40,), device=device)
    expected = results(run, inputs)
    for variant in (
        torch.compile(run, fullgraph=True, dynamic=True),
        lambda *a: checkpoint(run, *a, use_reentrant=False),
    ):
        torch.testing.assert_close(results(variant, inputs), expected, atol=0, rtol=0)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: results(run, inputs), range(9)):
            torch.testing.assert_close(found, expected)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(run(*inputs)[0], expected[0]) and not run(*inputs)[0].requires_grad


@needs_gpu
@every_operator
def test_a_gpu_takes_the_callers_stream_and_graph(op):
    """A kernel on any other stream would not be captured, and so would miss the new inputs."""

    def run():
        return results(lambda *a: apply(op, a), inputs)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        inputs = draw(op, (300,), torch.bfloat16, 4, 256, "cuda")
        before = [tensor.detach() for tensor in run()]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        replayed = run()
    with torch.cuda.stream(stream):
        inputs[0].detach().mul_(2)
        graph.replay()
        torch.testing.assert_close(replayed, run(), atol=0, rtol=0)
        assert not torch.equal(replayed[0], before[0])


def test_it_follows_the_thread_count():
    def threads_after(count):
        torch.set_num_threads(count)
        braid_mhc.mhc_post(*inputs)
        assert torch.get_num_threads() == count
        return len(os.listdir("/proc/self/task"))

    inputs, usual = draw("post"), torch.get_num_threads()
    torch.set_num_threads(usual + 40)  # PyTorch starts a pool of its own here.
    before = len(os.listdir("/proc/self/task"))
    try:
        assert threads_after(usual + 40) > before + 20
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize(
    ("index", "spoil", "message"),
    [
        (0, lambda t: t.double(), "x has dtype torch.float64"),
        (0, lambda t: t[:, :1], r"x has shape \[5, 1, 10\]"),
        (1, lambda t: t.bfloat16(), "out has dtype torch.bfloat16, not torch.float32"),
        (4, lambda t: t[:4], r"res has shape \[4, 3, 3\], not \[5, 3, 3\]"),
        (5, lambda t: t.to("meta"), "phi is on the device meta"),
    ],
)
def test_a_wrong_tensor_is_named(index, spoil, message):
    inputs = draw("shifted")
    inputs[index] = spoil(inputs[index])
    with pytest.raises((TypeError, ValueError), match=f"mhc_shifted: {message}"):
        apply("shifted", inputs)


def test_what_pytorch_would_let_pass_is_refused():
    layer, x = braid_mhc.HyperConnection(torch.sin, 8), torch.ones(2, 4, 8)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(layer, (x,), (x,))
    with pytest.raises(ValueError, match="Spread makes the streams"):
        layer(torch.ones(2, 5, 8))


@pytest.mark.parametrize("change", [{"iters": 0}, {"clamp": (1, 1)}, {"hc_eps": -1.0}])
def test_a_wrong_option_is_named(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} is"):
        apply("pre", draw("pre"), braid_mhc.Options(**change))


@pytest.mark.parametrize("residual", ["mhc", "mhc-shifted"])
def test_the_reference_model_trains_as_its_golden_run(residual, monkeypatch):
    for op in INPUTS:
        monkeypatch.setattr(mhc, f"mhc_{op}", getattr(braid_mhc, f"mhc_{op}"))
    ini = configparser.ConfigParser()
    ini.read(GOLDEN / residual / "run.ini")

    def filled(kind, section):
        read = {
            int: section.getint,
            float: section.getfloat,
            bool: section.getboolean,
            str: section.get,
        }
        return kind(
            **{f.name: read[f.type](f.name) for f in dataclasses.fields(kind) if f.name in section}
        )

    sizes, optim = filled(model.Model, ini["model"]), filled(model.Optim, ini["optim"])
    with h5py.File(GOLDEN / residual / "init.h5") as file:
        params = {
            k: torch.tensor(v[()]).float().requires_grad_() for k, v in file["params"].items()
        }
    tokens = torch.tensor(np.fromfile(GOLDEN / residual / "tokens.bin", "<u2").astype(int))
    batch = ini.getint("train", "global_batch"), ini.getint("data", "seq_len")
    optimizer = model.adamw(params, optim)
    with h5py.File(GOLDEN / residual / "expected.h5") as expected:
        for step in range(1, 9):
            optimizer.zero_grad()
            loss = model.loss(params, sizes, model.unshuffled_batch(tokens, step, *batch))
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(params.values(), optim.clip)
            for group in optimizer.param_groups:
                group["lr"] = model.learning_rate(optim, step, 8)
            optimizer.step()
            assert loss.item() == pytest.approx(expected["loss"][step - 1], abs=1e-4)
            assert norm.item() == pytest.approx(expected["grad_norm"][step - 1], rel=1e-3)
        for name, weight in params.items():
            np.testing.assert_allclose(weight.detach(), expected["params"][name][()], 0, 1e-4)


def test_the_modules_start_as_the_trainer_does(braid, tmp_path):
    flags = ["--train.steps=1", "--optim.lr=0", f"--run.dir={tmp_path}"]
    braid("train", ROOT / "configs/quickstart.ini", *flags)
    layer, head = braid_mhc.HyperConnection(torch.sin, 96, index=5), braid_mhc.Collapse(96)
    with h5py.File(tmp_path / "checkpoints/step-00000001.h5") as file:
        for module, prefix in ((layer, "layers.2.ffn_hc"), (head, "hc_head")):
            for name, weight in module.state_dict().items():
                theirs = torch.tensor(file[f"params/{prefix}.{name}"][()])
                assert weight.shape == theirs.shape
                assert (
                    torch.equal(weight, theirs)
                    or abs(weight.std() / theirs.std() - 1) < 0.15
                    and "fn" in name
                )

    x = torch.randn(2, 5, 4, 96)
    z = mhc.rms_normalize(x.flatten(2), 1e-6) @ head.hc_fn.T
    torch.testing.assert_close(head(x), ((0.01 * z).sigmoid().add(1e-6)[..., None] * x).sum(2))


def test_the_manuals_example_learns_also_in_bf16():
    example = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/libraries.md").read_text(), re.DOTALL
    )[1]
    assert example.count("\n") < 10
    exec(example, names := {})
    net, tokens = names["model"], torch.arange(32).view(4, 8)
    assert all(weight.grad.abs().sum() > 0 for weight in net[3].parameters())
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for step in range(30):
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=step % 10 == 0):
            loss = torch.nn.functional.cross_entropy(net(tokens).mT, tokens + 1)
        loss.backward()
        optimizer.step()
    assert torch.equal(net.bfloat16()(tokens).argmax(-1), tokens + 1)
