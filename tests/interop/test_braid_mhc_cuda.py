"""What can be known of the PyTorch package's CUDA side without a GPU."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import braid_mhc
import pytest
import torch
from braid_mhc import _library
from test_braid_mhc import OUTPUTS, apply, draw, every_operator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

needs_nvcc = pytest.mark.skipif(
    not shutil.which("nvcc") and not _library.HAS_CUDA, reason="it needs nvcc"
)


def on_fake_gpu(tensors):
    return [torch.empty(t.shape, dtype=t.dtype, device="cuda:1") for t in tensors]


@needs_nvcc
@every_operator
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_both_passes_give_the_cpus_shapes_on_the_inputs_device(op, dtype):
    forward, backward = (getattr(torch.ops.braid_mhc, f"mhc_{op}{w}") for w in ("", "_backward"))
    options = () if op == "post" else (5, True, 1e-6, 1e-6, 0.0, 0.0)

    def both(*inputs):
        outputs = forward(*inputs, *options)
        outputs = (outputs,) if op == "post" else outputs
        return *outputs, *backward(*inputs, *outputs, *options)

    inputs = [tensor.detach() for tensor in draw(op, (2, 7), dtype)]
    expected = [(t.shape, t.stride(), t.dtype, "cuda:1") for t in both(*inputs)]
    with FakeTensorMode():
        found = both(*on_fake_gpu(inputs))
    assert [(t.shape, t.stride(), t.dtype, str(t.device)) for t in found] == expected


@needs_nvcc
@every_operator
def test_a_trace_for_cuda_holds_the_operator(op):
    inputs = draw(op)
    with FakeTensorMode():
        graph = make_fx(lambda *a: apply(op, a))(*on_fake_gpu(inputs)).graph
    assert f"braid_mhc.mhc_{op}.default" in [str(node.target) for node in graph.nodes]
    assert len(graph.output_node().all_input_nodes) == len(OUTPUTS[op])


@needs_nvcc
@pytest.mark.parametrize("other", ["cpu", "cuda:0"])
def test_a_tensor_on_another_device_is_named(other):
    real = draw("pre")
    with FakeTensorMode(), pytest.raises(ValueError, match=f"alpha is on the device {other}, and"):
        inputs = on_fake_gpu(real)
        inputs[2] = torch.empty(3, device=other)
        apply("pre", inputs)


@needs_nvcc
def test_a_call_goes_to_its_device_and_that_ones_current_stream(monkeypatch):
    """The host's memory stands for a GPU's, so the real library checks the call and refuses it."""
    current, streams = [], {"cuda:1": 2**40 + 1}
    real, seen = _library._library.braid_mhc_cuda_post, []

    @contextlib.contextmanager
    def device(name):
        current.append(name)
        yield

    def spy(*arguments):
        seen.append(arguments[-1].value)
        return real(*arguments[:-1], ctypes.c_void_p())

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=streams[current[-1]])
    )
    monkeypatch.setattr(_library._library, "braid_mhc_cuda_post", spy)
    inputs = dict(zip(("x", "res", "out", "post"), draw("post")))
    x, y = inputs["x"], torch.empty_like(inputs["x"])
    moved = SimpleNamespace(
        shape=x.shape, dtype=x.dtype, new_empty=x.new_empty, is_cuda=True, device="cuda:1"
    )
    structs = [
        _library.pointers(_library.INPUT_FIELDS, inputs),
        _library.pointers(_library.OUTPUT_FIELDS, {"y": y}),
    ]
    with pytest.raises((RuntimeError, ValueError), match="no NVIDIA driver|in the host's memory"):
        _library.call("mhc_post", moved, (), *structs)
    assert seen == [streams["cuda:1"]]


def test_a_build_without_cuda_computes_on_cpus_and_says_what_it_lacks():
    program = """
import ctypes, torch, braid_mhc
from braid_mhc._library import _library
print(braid_mhc.Collapse(8)(torch.ones(2, 4, 8)).shape)
print(_library.braid_mhc_cuda_workspace_size(None, None), _library.braid_last_error())
with torch._subclasses.FakeTensorMode():
    braid_mhc.mhc_post(*[torch.empty(1, 2, 2, device="cuda")] * 4)
"""
    site = os.path.dirname(braid_mhc.__path__[0]) + "-without-cuda"
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": site}, capture_output=True
    )
    assert b"[2, 8])\n5 " in done.stdout and b"built without CUDA" in done.stdout, done.stderr
    assert b"braid_mhc was built without CUDA; put nvcc on the PATH" in done.stderr
