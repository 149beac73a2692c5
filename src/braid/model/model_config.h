#pragma once

#include <cstdint>

#include "braid/base/dtype.h"
#include "braid/base/rope.h"

namespace braid::model {

enum class ResidualForm : uint8_t { Mhc, MhcShifted, MhcLite, Hc, Dhc, Plain };
/// Whether coefficients of the streams depend on the token, are learnt but do not, or are
/// constants.
enum class Coefficients : uint8_t { Dynamic, Static, Fixed };
enum class Activation : uint8_t { Swiglu, Geglu, Reglu };
enum class AttentionKind : uint8_t { Gqa, Mla };
enum class Scoring : uint8_t { Softmax, Sigmoid };

constexpr bool runs_sinkhorn(ResidualForm form) {
  return form == ResidualForm::Mhc || form == ResidualForm::MhcShifted;
}

/// The [mhc] section. config/options.cpp describes each field, and holds its default.
struct MhcConfig {
  int64_t sinkhorn_iters = 0;
  double eps = 0;
  double clamp_min = 0;
  double clamp_max = 0;
  double init_scale = 0;
  double init_bias = 0;
  Coefficients pre{}, post{}, res{};
};

/// The [mla] section: multi-head latent attention.
struct MlaConfig {
  int64_t q_lora_rank = 0;
  int64_t kv_lora_rank = 0;
  int64_t qk_nope_head_dim = 0;
  int64_t qk_rope_head_dim = 0;
  int64_t v_head_dim = 0;
  bool rope_interleave = true;
  double mscale_all_dim = 0;
};

/// The [moe] section: a mixture of experts.
struct MoeConfig {
  int64_t experts = 0;
  int64_t top_k = 0;
  int64_t ffn = 0;
  int64_t shared = 0;
  int64_t dense_layers = 0;
  Scoring scoring{};
  int64_t groups = 1;
  int64_t top_groups = 1;
  bool normalize = true;
  double scale = 1;
  double balance_loss = 0;
  double bias_rate = 0;
  double capacity = 1;
};

/// The [model] section.
struct ModelConfig {
  ResidualForm residual{};
  int64_t vocab = 0;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t ffn = 0;
  Activation activation{};
  int64_t streams = 0;
  Rope rope;
  double norm_eps = 0;
  bool tie_embeddings = false;
  DType dtype = DType::F32;
  MhcConfig mhc;
  /// Whether training starts from a plain model's weights, whose function the initial mixing keeps.
  bool is_widened = false;
  AttentionKind attention{};
  int64_t head_dim = 0;
  bool qk_norm = false;
  bool qkv_bias = false;
  int64_t sliding_window = 0;
  int64_t full_layers = 0;
  double init_std = 0.02;
  MlaConfig mla;
  MoeConfig moe;

  bool is_latent() const { return attention == AttentionKind::Mla; }
  /// The width of a head's queries and keys, of the part that RoPE rotates, and of its values.
  int64_t key_width() const {
    if (is_latent()) return mla.qk_nope_head_dim + mla.qk_rope_head_dim;
    return head_dim > 0 ? head_dim : hidden / heads;
  }
  int64_t rope_width() const { return is_latent() ? mla.qk_rope_head_dim : key_width(); }
  int64_t value_width() const { return is_latent() ? mla.v_head_dim : key_width(); }
  /// Latent attention expands its latent to a key and a value for every head.
  int64_t key_heads() const { return is_latent() ? heads : kv_heads; }

  bool has_experts(int64_t layer) const { return moe.experts > 0 && layer >= moe.dense_layers; }
};

}  // namespace braid::model
