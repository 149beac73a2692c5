#include "braid/hf/fields.h"

#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/hf/json_file.h"

namespace braid::hf {
namespace {

using nlohmann::json;
using Spelling = std::optional<std::string>;

int64_t count_from(const json& value, int64_t least) {
  constexpr int64_t kMostCount = int64_t{1} << 24;
  if (!value.is_number() || value < least || value > kMostCount || value != value.get<int64_t>())
    throw Error("and must be a whole number from {} to {}", least, kMostCount);
  return value.get<int64_t>();
}

json as_json(const std::string& value, const KeyValues& /*keys*/) { return json::parse(value); }

constexpr Conversion kSize{[](const json& value, const KeyValues&) -> Spelling {
                             return std::to_string(count_from(value, 1));
                           },
                           as_json};

constexpr Conversion kCount{[](const json& value, const KeyValues&) -> Spelling {
                              return std::to_string(count_from(value, 0));
                            },
                            as_json};

/// Braid has 0 where transformers has null.
constexpr Conversion kSizeOrNull{
    [](const json& value, const KeyValues&) -> Spelling {
      return std::to_string(value.is_null() ? 0 : count_from(value, 1));
    },
    [](const std::string& value, const KeyValues&) {
      return value == "0" ? json() : json::parse(value);
    },
    true};

/// transformers tells 8 from 8.0.
constexpr Conversion kReal{[](const json& value, const KeyValues&) -> Spelling {
                             if (!value.is_number()) throw Error("which is no number");
                             return value.dump();
                           },
                           [](const std::string& value, const KeyValues&) {
                             return json(json::parse(value).get<double>());
                           }};

bool is_on(const json& value) {
  if (!value.is_null() && !value.is_boolean() && value != 0 && value != 1)
    throw Error("which is neither true nor false");
  return value == true || value == 1;
}

constexpr Conversion kSwitch{
    [](const json& value, const KeyValues&) -> Spelling { return is_on(value) ? "true" : "false"; },
    as_json, true};

constexpr Conversion kWord{[](const json& value, const KeyValues&) -> Spelling {
                             if (!value.is_string() || excerpt(value) != value.dump())
                               throw Error("which is no name");
                             return value.get<std::string>();
                           },
                           [](const std::string& value, const KeyValues&) { return json(value); }};

constexpr Conversion kBounds{
    [](const json& value, const KeyValues&) -> Spelling {
      if (!value.is_array() || value.size() != 2 || !value[0].is_number() || !value[1].is_number())
        throw Error("which is no pair of numbers");
      return fmt::format("{},{}", value[0].get<double>(), value[1].get<double>());
    },
    [](const std::string& value, const KeyValues&) {
      return json(json::parse("[" + value + "]").get<std::vector<double>>());
    }};

/// Each hidden_act, and its model.activation. An export takes the first that matches.
constexpr std::array<std::pair<const char*, const char*>, 5> kHiddenActs{
    {{"silu", "swiglu"},
     {"swish", "swiglu"},
     {"gelu_pytorch_tanh", "geglu"},
     {"gelu_new", "geglu"},
     {"relu", "reglu"}}};

constexpr Conversion kActivation{
    [](const json& value, const KeyValues&) -> Spelling {
      for (const auto& [name, activation] : kHiddenActs) {
        if (value == name) return activation;
      }
      throw Error("which Braid does not compute; it has silu, gelu_pytorch_tanh and relu");
    },
    [](const std::string& value, const KeyValues&) {
      for (const auto& [name, activation] : kHiddenActs) {
        if (value == activation) return json(name);
      }
      throw InputError("transformers has no name for model.activation = {}", value);
    }};

constexpr Conversion kKeyHeads{[](const json& value, const KeyValues& keys) {
                                 return value.is_null() ? Spelling(keys.at("model.heads"))
                                                        : kSize.read(value, keys);
                               },
                               as_json, true};

int64_t even_share(const KeyValues& keys) {
  return count_in(keys, "model.hidden") / count_in(keys, "model.heads");
}

/// With latent attention, transformers' head_dim is the width that RoPE rotates.
constexpr Conversion kHeadDim{
    [](const json& value, const KeyValues& keys) -> Spelling {
      return std::to_string(value.is_null() ? even_share(keys) : count_from(value, 1));
    },
    [](const std::string& value, const KeyValues& keys) {
      if (keys.at("model.attention") == "mla") return json(count_in(keys, "mla.qk_rope_head_dim"));
      return value == "0" ? json(even_share(keys)) : json::parse(value);
    },
    true};

constexpr Conversion kUsesWindow{
    [](const json& value, const KeyValues&) { return is_on(value) ? Spelling() : "0"; },
    [](const std::string& value, const KeyValues&) { return json(value != "0"); }, true};

json layer_types(const std::string& full_layers, const KeyValues& keys) {
  const bool has_window = keys.at("model.sliding_window") != "0";
  const int64_t full = parse_integer(full_layers).value_or(0);
  json types = json::array();
  for (int64_t layer = 0; layer < count_in(keys, "model.layers"); ++layer)
    types.push_back(has_window && layer >= full ? "sliding_attention" : "full_attention");
  return types;
}

constexpr Conversion kLayerTypes{
    [](const json& value, const KeyValues& keys) -> Spelling {
      if (value.is_null()) return {};
      if (!value.is_array() || std::ssize(value) != count_in(keys, "model.layers"))
        throw Error("which does not list its {} layers", keys.at("model.layers"));
      std::string full = std::to_string(std::count(value.begin(), value.end(), "full_attention"));
      if (value != layer_types(full, keys)) {
        throw Error(
            "which Braid does not compute; it has full_attention, and after those layers "
            "sliding_attention if there is a window");
      }
      return full;
    },
    layer_types, true};

/// Without experts, every layer is dense.
constexpr Conversion kDenseCount{
    kCount.read, [](const std::string& value, const KeyValues& keys) {
      return json::parse(keys.at("moe.experts") == "0" ? keys.at("model.layers") : value);
    }};

constexpr Conversion kDenseList{
    [](const json& value, const KeyValues& keys) -> Spelling {
      if (!value.is_array()) throw Error("which is no list");
      std::vector<bool> is_dense(count_in(keys, "model.layers"));
      for (const json& layer : value) {
        if (layer.is_number() && layer >= 0 && layer < is_dense.size())
          is_dense[layer.get<size_t>()] = true;
      }
      if (!std::is_sorted(is_dense.rbegin(), is_dense.rend()))
        throw Error("which Braid does not compute; only its first layers can be dense");
      return std::to_string(std::count(is_dense.begin(), is_dense.end(), true));
    },
    [](const std::string& value, const KeyValues&) {
      json layers = json::array();
      for (int64_t layer = 0; layer < parse_integer(value); ++layer) layers.push_back(layer);
      return layers;
    }};

constexpr auto kModelFields = std::to_array<Field>({
    {"vocab_size", "model.vocab", kSize},
    {"num_hidden_layers", "model.layers", kSize},
    {"hidden_size", "model.hidden", kSize},
    {"intermediate_size", "model.ffn", kSize},
    {"hidden_act", "model.activation", kActivation},
    {"rms_norm_eps", "model.norm_eps", kReal},
    {"tie_word_embeddings", "model.tie_embeddings", kSwitch},

    {"attention_type", "model.attention", kWord},
    {"num_attention_heads", "model.heads", kSize},
    {"num_key_value_heads", "model.kv_heads", kKeyHeads},
    {"head_dim", "model.head_dim", kHeadDim},
    {"qk_norm", "model.qk_norm", kSwitch},
    {"qkv_bias", "model.qkv_bias", kSwitch},
    {"sliding_window", "model.sliding_window", kSizeOrNull},
    {"use_sliding_window", "model.sliding_window", kUsesWindow},
    {"max_window_layers", "model.full_layers", kCount},
    {"layer_types", "model.full_layers", kLayerTypes},

    {"q_lora_rank", "mla.q_lora_rank", kSizeOrNull},
    {"kv_lora_rank", "mla.kv_lora_rank", kSize},
    {"qk_nope_head_dim", "mla.qk_nope_head_dim", kSize},
    {"qk_rope_head_dim", "mla.qk_rope_head_dim", kSize},
    {"v_head_dim", "mla.v_head_dim", kSize},
    {"rope_interleave", "mla.rope_interleave", kSwitch},

    {"num_experts", "moe.experts", kCount},
    {"n_routed_experts", "moe.experts", kCount},
    {"num_experts_per_tok", "moe.top_k", kSize},
    {"moe_intermediate_size", "moe.ffn", kSize},
    {"n_shared_experts", "moe.shared", kCount},
    {"first_k_dense_replace", "moe.dense_layers", kDenseCount},
    {"mlp_only_layers", "moe.dense_layers", kDenseList},
    {"scoring_func", "moe.scoring", kWord},
    {"n_group", "moe.groups", kSize},
    {"topk_group", "moe.top_groups", kSize},
    {"norm_topk_prob", "moe.normalize", kSwitch},
    {"routed_scaling_factor", "moe.scale", kReal},

    {"residual", "model.residual", kWord},
    {"hc_streams", "model.streams", kSize},
    {"hc_sinkhorn_iters", "mhc.sinkhorn_iters", kSize},
    {"hc_eps", "mhc.eps", kReal},
    {"hc_clamp", "mhc.clamp", kBounds},
    {"hc_pre", "mhc.pre", kWord},
    {"hc_post", "mhc.post", kWord},
    {"hc_res", "mhc.res", kWord},
});

constexpr auto kRopeFields = std::to_array<Field>({
    {"rope_theta", "model.rope_theta", kReal},
    {"factor", "model.rope_factor", kReal},
    {"original_max_position_embeddings", "model.rope_length", kSize},
    {"low_freq_factor", "model.rope_low", kReal},
    {"high_freq_factor", "model.rope_high", kReal},
    {"beta_slow", "model.rope_beta_slow", kReal},
    {"beta_fast", "model.rope_beta_fast", kReal},
    {"truncate", "model.rope_truncate", kSwitch},
    {"attention_factor", "model.rope_attention_factor", kReal},
    {"mscale_all_dim", "mla.mscale_all_dim", kReal},
});

}  // namespace

int64_t count_in(const KeyValues& keys, const std::string& key) { return std::stoll(keys.at(key)); }

void Field::read(const json& saved, const json& defaults, KeyValues& keys) const {
  const bool is_given = saved.contains(name) && (conversion.takes_null || !saved[name].is_null());
  const json& value = field_of(is_given ? saved : defaults, name);
  if (value.is_null() && !conversion.takes_null) throw Error("it has no {}", name);
  try {
    if (const Spelling spelling = conversion.read(value, keys)) keys[key] = *spelling;
  } catch (const Error& error) {
    throw Error("its {} is {}, {}", name, excerpt(value), error.what());
  }
}

void Field::write(const KeyValues& keys, json& saved) const {
  saved[name] = conversion.write(keys.at(key), keys);
}

std::span<const Field> model_fields() { return kModelFields; }
std::span<const Field> rope_fields() { return kRopeFields; }

}  // namespace braid::hf
