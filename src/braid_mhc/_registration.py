"""Defines torch.ops.braid_mhc: each operator, its backward operator, their shapes and autograd."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._library import DTYPES, HAS_CUDA, INPUT_FIELDS, OUTPUT_FIELDS, call, pointers

OPTIONS = "int iters, bool constrained, float hc_eps, float norm_eps, float low, float high"


def layout(name: str, x: Tensor) -> tuple[tuple[int, ...], torch.dtype]:
    """The shape and dtype of an operand that goes with the streams x."""
    *lead, n, d = x.shape
    maps = n * (n + 2)
    if name in ("x", "y", "out", "block_in"):
        return ((*lead, n, d) if name in ("x", "y") else (*lead, d)), x.dtype
    by_token = {"pre": (n,), "post": (n,), "res": (n, n), "saved": (maps + 1,)}
    weights = {"phi": (maps, n * d), "alpha": (3,), "bias": (maps,), "gain": (d,)}
    return (weights[name] if name in weights else (*lead, *by_token[name])), torch.float32


def check(op: str, x: Tensor, tensors: Mapping[str, Tensor]) -> None:
    if x.ndim < 2 or not 2 <= x.shape[-2] <= 8 or x.shape[-1] == 0:
        raise ValueError(f"{op}: x has shape {list(x.shape)}, not [..., 2 to 8 streams, channels]")
    if x.dtype not in DTYPES:
        raise TypeError(f"{op}: x has dtype {x.dtype}, not torch.float32 or torch.bfloat16")
    if x.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{op}: x is on the device {x.device}, not on the cpu or a CUDA GPU")
    if x.is_cuda and not HAS_CUDA:
        raise ValueError(
            f"{op}: x is on the device {x.device}, and braid_mhc was built without CUDA; put nvcc "
            "on the PATH, and install it with --force-reinstall --no-deps --no-cache-dir"
        )
    for name, tensor in tensors.items():
        shape, dtype = layout(name, x)
        if tensor.device != x.device:
            raise ValueError(f"{op}: {name} is on the device {tensor.device}, and x on {x.device}")
        if tensor.dtype != dtype:
            raise TypeError(f"{op}: {name} has dtype {tensor.dtype}, not {dtype}")
        if tensor.shape != shape:
            raise ValueError(f"{op}: {name} has shape {list(tensor.shape)}, not {list(shape)}")


def allocate(names: Sequence[str], x: Tensor) -> dict[str, Tensor]:
    layouts = {name: layout(name, x) for name in names}
    return {name: x.new_empty(shape, dtype=dtype) for name, (shape, dtype) in layouts.items()}


def dense(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.resolve_neg().contiguous() for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Operator:
    """An operator, whose arguments are its inputs, then OPTIONS if it has the output `saved`.

    The backward operator takes the inputs, then the gradient of each output or None, then the
    same options. It takes `saved` itself in the place of that output's gradient.
    """

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def forward(self, *arguments: Any, is_fake: bool = False) -> Any:
        given, x = dict(zip(self.inputs, arguments)), arguments[0]
        check(self.name, x, given)
        results = allocate(self.outputs, x)
        if not is_fake:
            given = dense(given)
            structs = pointers(INPUT_FIELDS, given), pointers(OUTPUT_FIELDS, results)
            call(self.name, x, arguments[len(given) :], *structs)
        return tuple(results.values()) if len(results) > 1 else results["y"]

    def backward(self, *arguments: Any, is_fake: bool = False) -> tuple[Tensor, ...]:
        given, x = dict(zip(self.inputs, arguments)), arguments[0]
        rest = arguments[len(given) :]
        d_out = {name: d for name, d in zip(self.outputs, rest) if d is not None}
        for tensors in (given, d_out):
            check(f"{self.name}_backward", x, tensors)
        results = allocate(self.inputs, x)
        if not is_fake:
            given, d_out = dense(given), dense(d_out)
            structs = pointers(INPUT_FIELDS, given), pointers(OUTPUT_FIELDS, d_out)
            options = rest[len(self.outputs) :]
            call(f"{self.name}_backward", x, options, *structs, pointers(INPUT_FIELDS, results))
        return tuple(results.values())

    def define(self, name: str, kernel: Any, between: Sequence[str], results: int) -> Any:
        arguments = [*(f"Tensor {name}" for name in self.inputs), *between]
        arguments += [OPTIONS] if "saved" in self.outputs else []
        schema = f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * results)})"
        op = torch.library.custom_op(f"braid_mhc::{name}", kernel, mutates_args=(), schema=schema)
        op.register_fake(lambda *arguments: kernel(*arguments, is_fake=True))
        return op

    def register(self) -> Any:
        gradients = [f"Tensor? d_{name}" for name in self.outputs]
        backward = self.define(f"{self.name}_backward", self.backward, gradients, len(self.inputs))
        forward = self.define(self.name, self.forward, [], len(self.outputs))
        count, saves = len(self.inputs), "saved" in self.outputs

        def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            saved = output[-1:] if saves else ()
            ctx.mark_non_differentiable(*saved)
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*inputs[:count], *saved)
            ctx.options = inputs[count:]

        def differentiate(ctx: Any, *d_out: Tensor | None) -> tuple[Tensor | None, ...]:
            kept = ctx.saved_tensors
            arguments = *kept[:count], *d_out[: len(d_out) - saves], *kept[count:], *ctx.options
            return *backward(*arguments), *[None] * len(ctx.options)

        forward.register_autograd(differentiate, setup_context=remember)
        return forward


PRE = Operator(
    "mhc_pre", ("x", "phi", "alpha", "bias"), ("block_in", "post", "res", "saved")
).register()
POST = Operator("mhc_post", ("x", "res", "out", "post"), ("y",)).register()
SHIFTED = Operator(
    "mhc_shifted", INPUT_FIELDS, ("y", "pre", "post", "res", "block_in", "saved")
).register()
