"""PyTorch as it is trained on a GPU, to time beside Braid: f32 weights, activations in bf16, fused
AdamW, and each layer compiled once. It computes what model.py and mhc.py define."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import mhc
import model

OPTIONS = mhc.Options()


@dataclass(frozen=True)
class Mixing:
    """An implementation of mhc.mhc_pre, with the default options, and of mhc.mhc_post."""

    pre: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    post: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    is_traced: bool = True
    """If not, only what lies between its calls is compiled."""


def for_inductor() -> Mixing:
    """The projection runs on tensor cores, and the small matmuls are sums, which Inductor fuses."""

    def pre(x: Tensor, phi: Tensor, alpha: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        n, flat = x.shape[1], x.flatten(1)
        scale = (flat.float().square().mean(1, keepdim=True) + OPTIONS.norm_eps).rsqrt()
        parts = (F.linear(flat, phi.to(x.dtype)).float() * scale).split([n, n, n * n], 1)
        a, b, c = (s * z + base for s, z, base in zip(alpha, parts, bias.split([n, n, n * n])))
        block_in = mhc.collapse(x, a.sigmoid() + OPTIONS.hc_eps).to(x.dtype)
        return block_in, 2 * b.sigmoid(), mhc.sinkhorn(c.unflatten(1, (n, n)), OPTIONS)

    def post(x: Tensor, res: Tensor, out: Tensor, post: Tensor) -> Tensor:
        mixed = (res[..., None] * x[:, :, None]).sum(1)
        return (mixed + post[..., None] * out[:, None]).to(x.dtype)

    return Mixing(pre, post)


def from_liger() -> Mixing:
    """Liger's phi is transposed, and so is the res that its post takes."""
    liger = importlib.import_module("liger_kernel.transformers.functional")

    def pre(x: Tensor, phi: Tensor, alpha: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weights = phi.T.to(x.dtype).contiguous(), bias, *alpha
        pre, post, res = liger.liger_mhc_coeffs(x, *weights, pre_eps=OPTIONS.hc_eps)
        return liger.liger_mhc_pre(x, pre).to(x.dtype), post, res

    def post(x: Tensor, res: Tensor, out: Tensor, post: Tensor) -> Tensor:
        return liger.liger_mhc_post_res(x, out, post, res.mT.contiguous()).to(x.dtype)

    return Mixing(pre, post, is_traced=False)


def from_braid() -> Mixing:
    package = importlib.import_module("braid_mhc")
    return Mixing(package.mhc_pre, package.mhc_post)


MIXINGS = {"compiled": for_inductor, "Liger": from_liger, "braid_mhc": from_braid}
REFERENCE = Mixing(lambda x, phi, a, b: mhc.mhc_pre(x, phi, a, b, OPTIONS), mhc.mhc_post)


# Falling back to eager mode would flatter Braid, so it is an error.
compiled = partial(torch.compile, fullgraph=True, dynamic=False)


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return (mhc.rms_normalize(x.float(), OPTIONS.norm_eps) * gain).to(x.dtype)


def boundary(mixing: Mixing, tokens: int, hidden: int, device: str) -> Callable[[], Any]:
    """Both passes of post, pre and the norm, once they have matched the reference."""

    def forward(way: Mixing, normalize: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        y = way.post(*inputs[:4])
        block_in, post, res = way.pre(y, *inputs[4:7])
        return y, normalize(block_in, inputs[7]), post, res

    def both(run: Any, given: list[Tensor], rows: int) -> tuple[Tensor, ...]:
        outputs = run(*given)
        return *outputs, *torch.autograd.grad(outputs, given, [d[:rows] for d in gradients])

    torch.manual_seed(0)
    n, maps = 4, 24
    with torch.device(device):
        x, out = torch.randn(tokens, n, hidden).bfloat16(), torch.randn(tokens, hidden).bfloat16()
        inputs = [x, torch.rand(tokens, n, n), out, torch.rand(tokens, n)]
        inputs += [torch.randn(maps, n * hidden) / (n * hidden) ** 0.5, torch.ones(3)]
        inputs += [torch.zeros(maps), torch.ones(hidden)]
    gradients = [torch.randn_like(inputs[i]) for i in (0, 2, 3, 1)]
    few = [(t[:64] if i < 4 else t).clone().requires_grad_() for i, t in enumerate(inputs)]
    inputs = [tensor.requires_grad_() for tensor in inputs]
    if mixing.is_traced:
        timed = partial(compiled(forward), mixing, norm)
    else:
        timed = partial(forward, mixing, compiled(norm))
    found = both(timed, inputs, tokens)
    for index, wanted in enumerate(both(partial(forward, REFERENCE, norm), few, 64)[:8]):
        error = (found[index][:64] - wanted).float().norm() / wanted.float().norm()
        if not error < 0.03:
            raise ValueError(f"result {index} differs from the reference by {error:.1%}")
    return lambda: both(timed, inputs, tokens)


def linear(x: Tensor, w: model.Params, name: str) -> Tensor:
    bias = w.get(f"{name}.bias")
    return F.linear(x, w[f"{name}.weight"].to(x.dtype), None if bias is None else bias.to(x.dtype))


def attention(x: Tensor, w: model.Params, cos: Tensor, sin: Tensor) -> Tensor:
    def rotate(heads: Tensor) -> Tensor:
        a, b = heads.chunk(2, -1)
        return torch.cat((a * cos - b * sin, b * cos + a * sin), -1).to(x.dtype)

    shape = len(x) // len(cos), len(cos), -1, 2 * cos.shape[1]
    q, k, v = (linear(x, w, f"self_attn.{c}_proj").view(shape).transpose(1, 2) for c in "qkv")
    y = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
    return linear(y.transpose(1, 2).reshape(x.shape), w, "self_attn.o_proj")


def mlp(x: Tensor, w: model.Params, cos: Tensor, sin: Tensor) -> Tensor:
    gated = F.silu(linear(x, w, "mlp.gate_proj")) * linear(x, w, "mlp.up_proj")
    return linear(gated, w, "mlp.down_proj")


def normed(block: Any, x: Tensor, gain: Tensor, *rest: Any) -> Tensor:
    return block(norm(x, gain), *rest)


def layer(
    x: Tensor, w: model.Params, rope: Any, mixing: Mixing | None, run: Any = normed
) -> Tensor:
    for block, before, hc in ((attention, "input", "attn"), (mlp, "post_attention", "ffn")):
        rest = w[f"{before}_layernorm.weight"], w, *rope
        if mixing is None:
            x = x + run(block, x, *rest)
        else:
            h, post, res = mixing.pre(x, *(w[f"{hc}_hc.{k}"] for k in ("fn", "scale", "base")))
            x = mixing.post(x, res, run(block, h, *rest), post)
    return x


def head(x: Tensor, w: model.Params, targets: Tensor) -> Tensor:
    if x.ndim == 3:
        normal = mhc.rms_normalize(x.flatten(1).float(), OPTIONS.norm_eps).to(x.dtype)
        z = F.linear(normal, w["hc_head.hc_fn"].to(x.dtype)).float()
        pre = (w["hc_head.hc_scale"] * z + w["hc_head.hc_base"]).sigmoid() + OPTIONS.hc_eps
        x = mhc.collapse(x, pre).to(x.dtype)
    logits = linear(norm(x, w["norm.weight"]), w, "lm_head")
    return F.cross_entropy(logits.float(), targets)


class Trainer:
    """One set of weights, which steps with any mixing, or with none for the plain residual."""

    def __init__(self, sizes: model.Model, has_qkv_bias: bool, seq_len: int, device: str) -> None:
        shapes = model.shapes(sizes)
        for name, shape in list(shapes.items()) if has_qkv_bias else ():
            if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
                shapes[name.replace("weight", "bias")] = shape[:1]
        with torch.device(device):
            self.params = {
                name: (0.02 * torch.randn(shape) + name.endswith("norm.weight")).requires_grad_()
                for name, shape in shapes.items()
            }
            width = sizes.hidden // sizes.heads
            rates = sizes.rope_theta ** (-torch.arange(0, width, 2) / width)
            angles = torch.arange(seq_len)[:, None] * rates
        self.sizes, self.rope = sizes, (angles.cos(), angles.sin())
        self.optimizer = model.adamw(self.params, model.Optim(lr=1e-4))
        self.layer, self.head = compiled(layer), compiled(head)
        self.untraced_layer = partial(layer, run=compiled(normed))

    def loss(self, window: Tensor, mixing: Mixing | None, dtype: torch.dtype) -> Tensor:
        p = self.params
        x = F.embedding(window[:, :-1].flatten(), p["embed_tokens.weight"]).to(dtype)
        x = x if mixing is None else torch.stack([x] * self.sizes.streams, 1)
        run = self.layer if mixing is None or mixing.is_traced else self.untraced_layer
        for at in (f"layers.{i}." for i in range(self.sizes.layers)):
            own = {name.removeprefix(at): w for name, w in p.items() if name.startswith(at)}
            x = run(x, own, self.rope, mixing)
        tied = {"lm_head.weight": p["embed_tokens.weight"]}
        return self.head(x, tied | p, window[:, 1:].flatten())

    def step(self, batch: Tensor, micro_batch: int, mixing: Mixing | None) -> None:
        for window in batch.split(micro_batch):
            (self.loss(window, mixing, torch.bfloat16) * len(window) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(self.params.values(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
