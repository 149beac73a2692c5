"""A transformer as Braid trained it, for which transformers has no type of its own.

Attention, the MLPs, caching and generation are those of transformers' Qwen3 and DeepSeek-V3.
Unless the residual is plain, the hidden states between layers are several streams that are mixed
(mHC): [batch, tokens, streams, hidden].
"""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Attention, DeepseekV3MLP
from transformers.models.qwen3.configuration_qwen3 import Qwen3Config
from transformers.models.qwen3.modeling_qwen3 import (
    Qwen3Attention,
    Qwen3DecoderLayer,
    Qwen3ForCausalLM,
)


class BraidConfig(Qwen3Config):
    """Adds attention_type, qk_norm and qkv_bias; DeepSeek-V3's fields for latent attention and
    experts; and residual, with the fields that start with hc_."""

    model_type = "braid"

    @property
    def qk_head_dim(self) -> int:
        return int(self.qk_nope_head_dim + self.qk_rope_head_dim)


class GroupedAttention(Qwen3Attention):
    def __init__(self, config: BraidConfig, index: int) -> None:
        super().__init__(config, index)
        if not config.qk_norm:
            self.q_norm, self.k_norm = nn.Identity(), nn.Identity()
        if config.qkv_bias:
            for projection in (self.q_proj, self.k_proj, self.v_proj):
                projection.bias = nn.Parameter(torch.zeros(projection.out_features))


class LatentAttention(DeepseekV3Attention):
    def forward(self, *inputs: Any, **arguments: Any) -> Any:
        # Flash attention takes the window from this argument, and the others from the mask.
        if self.config.layer_types[self.layer_idx] == "sliding_attention":
            arguments["sliding_window"] = self.config.sliding_window
        return super().forward(*inputs, **arguments)


class Router(nn.Module):
    """Chooses each token's experts, and gives their weights. The bias only steers the choice."""

    def __init__(self, config: BraidConfig) -> None:
        super().__init__()
        self.config = config
        self.weight = nn.Parameter(torch.zeros(config.n_routed_experts, config.hidden_size))
        self.register_buffer("e_score_correction_bias", torch.zeros(config.n_routed_experts))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        logits = x.float() @ self.weight.float().T
        scores = logits.sigmoid() if config.scoring_func == "sigmoid" else logits.softmax(-1)
        groups = (scores + self.e_score_correction_bias).unflatten(-1, (config.n_group, -1))
        ratings = groups.topk(min(2, groups.shape[-1])).values.sum(-1)
        best = ratings.topk(config.topk_group).indices
        penalties = torch.full_like(ratings, -math.inf).scatter(-1, best, 0.0)
        chosen = (
            (groups + penalties[..., None]).flatten(-2).topk(config.num_experts_per_tok).indices
        )
        weights = scores.gather(-1, chosen)
        if config.norm_topk_prob:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
        return chosen, weights * config.routed_scaling_factor


class Mixture(nn.Module):
    def __init__(self, config: BraidConfig) -> None:
        super().__init__()
        width, shared = config.moe_intermediate_size, config.n_shared_experts
        self.gate = Router(config)
        experts = (DeepseekV3MLP(config, width) for _ in range(config.n_routed_experts))
        self.experts = nn.ModuleList(experts)
        self.shared_experts = DeepseekV3MLP(config, shared * width) if shared else None

    def forward(self, hidden_states: Tensor) -> Tensor:
        x = hidden_states.flatten(0, -2)
        chosen, weights = self.gate(x)
        y = self.shared_experts(x) if self.shared_experts else torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            tokens, places = torch.where(chosen == expert)
            out = weights[tokens, places, None] * self.experts[expert](x[tokens])
            y = y.index_add(0, tokens, out.to(y.dtype))
        return y.view_as(hidden_states)


def project(streams: Tensor, fn: Tensor, config: BraidConfig) -> Tensor:
    x = streams.flatten(-2).float()
    return x * (x.square().mean(-1, keepdim=True) + config.rms_norm_eps).rsqrt() @ fn.float().T


def collapse(streams: Tensor, pre: Tensor) -> Tensor:
    return (pre[..., None] * streams).sum(-2).to(streams.dtype)


def fixed(
    config: BraidConfig, maps: tuple[Tensor, Tensor, Tensor], reading: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Replaces the coefficients that an ablation fixes."""
    pre, post, res = maps
    return (
        reading.to(pre).expand_as(pre) if config.hc_pre == "fixed" else pre,
        torch.ones_like(post) if config.hc_post == "fixed" else post,
        torch.eye(config.hc_streams).to(res).expand_as(res) if config.hc_res == "fixed" else res,
    )


def are_dynamic(config: BraidConfig) -> list[bool]:
    return [kind == "dynamic" for kind in (config.hc_pre, config.hc_post, config.hc_res)]


class DynamicMixing(nn.Module):
    """Gives the same as Mixing, by the rule of dynamic Hyper-Connections."""

    def __init__(self, config: BraidConfig, sublayer: int) -> None:
        super().__init__()
        self.config, self.sublayer, n = config, sublayer, config.hc_streams
        self.norm = nn.Parameter(torch.ones(config.hidden_size))
        self.fn = nn.Parameter(torch.zeros(n + 2, config.hidden_size))
        self.scale = nn.Parameter(torch.zeros(2))
        self.base = nn.Parameter(torch.zeros(n * (n + 2)))

    def forward(self, streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        config, n = self.config, self.config.hc_streams
        z = project(streams[..., None, :], self.fn * self.norm, config).tanh()
        pre, post, res = (
            is_dynamic * scale * part.flatten(-2) + base
            for is_dynamic, scale, part, base in zip(
                are_dynamic(config),
                self.scale[[0, 1, 0]],
                z.tensor_split((1, 2), -1),
                self.base.tensor_split((n, 2 * n)),
            )
        )
        reading = torch.eye(n)[self.sublayer % n]
        return fixed(config, (pre, post, res.unflatten(-1, (n, n))), reading)


class Mixing(nn.Module):
    """Gives the weights with which a sublayer reads, writes and mixes the streams."""

    def __init__(self, config: BraidConfig, _sublayer: int) -> None:
        super().__init__()
        self.config, n = config, config.hc_streams
        rows = 2 * n + (math.factorial(n) if config.residual == "mhc-lite" else n * n)
        self.fn = nn.Parameter(torch.zeros(rows, n * config.hidden_size))
        self.scale = nn.Parameter(torch.zeros(3))
        self.base = nn.Parameter(torch.zeros(rows))

    def forward(self, streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        config, n = self.config, self.config.hc_streams
        z = project(streams, self.fn, config).tensor_split((n, 2 * n), -1)
        base = self.base.float().tensor_split((n, 2 * n))
        on = are_dynamic(config)
        pre, post, res = (on[i] * self.scale[i].float() * z[i] + base[i] for i in range(3))
        if config.hc_clamp[0] < config.hc_clamp[1]:
            res = res.clamp(*config.hc_clamp)
        maps = pre.sigmoid() + config.hc_eps, 2 * post.sigmoid(), self.matrix(res)
        return fixed(config, maps, torch.tensor(1 / n))

    def matrix(self, logits: Tensor) -> Tensor:
        config, n = self.config, self.config.hc_streams
        if config.residual == "mhc-lite":
            orders = logits.new_tensor(list(itertools.permutations(range(n))), dtype=torch.long)
            matrices = nn.functional.one_hot(orders).float()
            return torch.tensordot(logits.softmax(-1), matrices, 1)
        m = logits.unflatten(-1, (n, n))
        if config.residual == "hc":
            return m
        m = m.softmax(-1) + config.hc_eps
        for axis in ([-2, -1] * config.hc_sinkhorn_iters)[:-1]:
            m = m / (m.sum(axis, keepdim=True) + config.hc_eps)
        return m


def has_head_weights(config: BraidConfig) -> bool:
    return config.residual not in ("mhc-shifted", "dhc")


class Head(nn.Module):
    """Joins the streams before the last norm."""

    def __init__(self, config: BraidConfig) -> None:
        super().__init__()
        self.config, n = config, config.hc_streams
        if has_head_weights(config):
            self.hc_fn = nn.Parameter(torch.zeros(n, n * config.hidden_size))
            self.hc_scale = nn.Parameter(torch.zeros(1))
            self.hc_base = nn.Parameter(torch.zeros(n))

    def forward(self, streams: Tensor) -> Tensor:
        if self.config.residual == "mhc-shifted":
            return streams[..., -1, :]
        if self.config.residual == "dhc":
            return streams.mean(-2)
        z = self.hc_scale * project(streams, self.hc_fn, self.config) + self.hc_base
        return collapse(streams, z.sigmoid() + self.config.hc_eps)

    def before_norm(self, _: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        return self(arguments[0])


class PlainLayer(Qwen3DecoderLayer):
    def __init__(self, config: BraidConfig, index: int) -> None:
        super().__init__(config, index)
        attention = LatentAttention if config.attention_type == "mla" else GroupedAttention
        self.self_attn = attention(config, index)
        if config.n_routed_experts and index >= config.first_k_dense_replace:
            self.mlp = Mixture(config)


class BraidLayer(PlainLayer):
    """Under mhc-shifted, one more stream carries the next sublayer's input."""

    def __init__(self, config: BraidConfig, index: int) -> None:
        super().__init__(config, index)
        self.streams, self.is_shifted = config.hc_streams, config.residual == "mhc-shifted"
        mixing = DynamicMixing if config.residual == "dhc" else Mixing
        self.attn_hc, self.ffn_hc = mixing(config, 2 * index), mixing(config, 2 * index + 1)

    def forward(self, hidden_states: Tensor, **arguments: Any) -> Tensor:
        x = hidden_states
        if x.ndim == 3:
            x = x[:, :, None].expand(-1, -1, self.streams + self.is_shifted, -1)

        def attend(h: Tensor) -> Tensor:
            return self.self_attn(self.input_layernorm(h), **arguments)[0]

        x = self.around(attend, self.attn_hc, x)
        return self.around(lambda h: self.mlp(self.post_attention_layernorm(h)), self.ffn_hc, x)

    def around(self, block: Any, mixing: nn.Module, carried: Tensor) -> Tensor:
        x = carried[..., : self.streams, :]
        pre, post, res = mixing(x)
        out = block(carried[..., -1, :] if self.is_shifted else collapse(x, pre))
        y = (res.mT @ x.float() + post[..., None] * out[..., None, :]).to(x.dtype)
        return torch.cat((y, collapse(y, pre)[..., None, :]), -2) if self.is_shifted else y


class BraidForCausalLM(Qwen3ForCausalLM):
    config_class = BraidConfig
    _no_split_modules = ["PlainLayer", "BraidLayer"]

    def __init__(self, config: BraidConfig) -> None:
        super().__init__(config)
        layer = PlainLayer if config.residual == "plain" else BraidLayer
        self.model.layers = nn.ModuleList(layer(config, i) for i in range(config.num_hidden_layers))
        in_f32 = ["e_score_correction_bias"] if config.n_routed_experts else []
        if config.residual != "plain":
            self.model.hc_head = Head(config)
            self.model.norm.register_forward_pre_hook(self.model.hc_head.before_norm)
            in_f32 += ["attn_hc", "ffn_hc"] + ["hc_head"] * has_head_weights(config)
        # Set only now, because transformers 4 checks that each of these has weights.
        self._keep_in_fp32_modules_strict = in_f32
        self.post_init()
