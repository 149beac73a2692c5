#include "braid/model/attention.h"

#include "braid/ops/attention.h"
#include "braid/ops/primitives.h"

namespace braid::model {

using namespace ops;

namespace {

Dim query_heads(const ModelConfig& config, int64_t width) {
  return {config.heads * width, Axis::QueryHead, width};
}

Dim key_heads(const ModelConfig& config, int64_t width) {
  return {config.key_heads() * width, Axis::KvHead, width};
}

Tensor project_heads(const Module& self, const std::string& name, Tensor x, Dim heads) {
  const Tensor y = self.linear(name, x, heads);
  if (!self.config.qkv_bias) return y;
  const Tensor bias = self.parameters.constant(self.prefix + name + ".bias", {heads}, 0);
  const Tensor wide = cast(y, DType::F32);
  y.named(self.prefix + name + ".unbiased");
  return cast(wide + broadcast(bias, 0, y.dim(0)), y.dtype()).named(self.prefix + name);
}

}  // namespace

Attention::Attention(const ModelConfig& config, const Tokens& tokens, KvCache* cache)
    : tokens_(tokens), cache_(cache) {
  const kernels::AttentionShape shape{tokens.seq_len, config.rope_width()};
  rope_table_ = cache != nullptr ? cache->rope_table("rope", shape, config.rope)
                                 : rope_table(tokens.ids.graph(), shape, config.rope);
}

Tensor Attention::operator()(const Module& self, int layer, Tensor x) const {
  const ModelConfig& config = self.config;
  kernels::AttentionShape shape{.seq_len = tokens_.seq_len,
                                .head_dim = config.key_width(),
                                .window = layer < config.full_layers ? 0 : config.sliding_window,
                                .value_dim = config.value_width()};
  if (config.is_latent()) {
    const double mscale = config.rope.mscale(config.mla.mscale_all_dim);
    shape.scale = static_cast<float>(mscale * mscale) * shape.score_scale();
  }
  const auto [q, k, v] = config.is_latent() ? latent(self, x) : grouped_query(self, x);
  q.named(self.prefix + "q");
  k.named(self.prefix + "k");
  const Tensor heads = cache_ != nullptr ? cache_->attention(self.prefix + "cache", q, k, v, shape)
                                         : attention(q, k, v, shape, tokens_.positions);
  return self.output_linear("o_proj", heads.named(self.prefix + "heads"));
}

Attention::Heads Attention::grouped_query(const Module& self, Tensor x) const {
  const ModelConfig& config = self.config;
  const int64_t width = config.key_width();
  const auto rotated = [&](const std::string& name, Dim heads) {
    Tensor y = project_heads(self, name + "_proj", x, heads);
    if (config.qk_norm) y = self.rms_norm(name + "_norm", y, width, config.norm_eps);
    return apply_rope(y, rope_table_, tokens_.positions);
  };
  return {rotated("q", query_heads(config, width)), rotated("k", key_heads(config, width)),
          project_heads(self, "v_proj", x, key_heads(config, width))};
}

// Multi-head latent attention (MLA). Keys and values come from one narrow latent, which cannot be
// rotated, so positions are carried by a few more channels that all heads' keys share.
Attention::Heads Attention::latent(const Module& self, Tensor x) const {
  constexpr double kLatentEps = 1e-6;
  const ModelConfig& config = self.config;
  const MlaConfig& mla = config.mla;
  const int64_t rank = mla.kv_lora_rank, nope = mla.qk_nope_head_dim, rope = mla.qk_rope_head_dim;
  const Dim tokens = x.dim(0), heads{config.heads, Axis::KvHead};
  // Only a tensor of heads has all the tokens on a tensor rank, and so knows their positions.
  const auto rotate = [&](Tensor y) {
    return apply_rope(y, rope_table_, tokens_.positions, {nope + rope, mla.rope_interleave});
  };

  const Dim queries = query_heads(config, nope + rope);
  const Tensor q_latent =
      mla.q_lora_rank == 0
          ? x
          : self.rms_norm("q_a_layernorm", self.linear("q_a_proj", x, {mla.q_lora_rank}),
                          mla.q_lora_rank, kLatentEps);
  const Tensor q =
      rotate(self.linear(mla.q_lora_rank == 0 ? "q_proj" : "q_b_proj", q_latent, queries));

  const Tensor compressed = self.linear("kv_a_proj_with_mqa", x, {rank + rope});
  const Tensor k_rope = slice(compressed, 1, {rank, rank + rope});
  const Tensor kv_latent =
      self.rms_norm("kv_a_layernorm", slice(compressed, 1, {0, rank}), rank, kLatentEps);
  const int64_t both = nope + mla.v_head_dim;
  const Tensor kv = reshape(self.linear("kv_b_proj", kv_latent, key_heads(config, both)),
                            {tokens, heads, {both}});
  const Tensor v = reshape(slice(kv, 2, {nope, both}), {tokens, key_heads(config, mla.v_head_dim)});
  const Tensor k_nope = slice(kv, 2, {0, nope});
  const Tensor k = concatenate(k_nope, broadcast(k_rope, 1, heads), 2);
  return {q, rotate(reshape(k, {tokens, key_heads(config, nope + rope)})), v};
}

}  // namespace braid::model
