#include "braid/hf/model_types.h"

#include <fmt/ranges.h>

#include "braid/base/error.h"
#include "braid/hf/json_file.h"

namespace braid::hf {
namespace {

using nlohmann::json;

/// Adds the fields that all types have, with the same defaults.
json with_common_fields(const char* own) {
  json fields =
      R"({"hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": false})"_json;
  fields.update(json::parse(own));
  return fields;
}

ModelType llama_type() {
  return {.name = "llama",
          .architecture = "LlamaForCausalLM",
          .context_length = 2048,
          .fields = with_common_fields(R"({
            "vocab_size": 32000, "num_hidden_layers": 32, "hidden_size": 4096,
            "intermediate_size": 11008, "num_attention_heads": 32, "num_key_value_heads": null,
            "head_dim": null})"),
          .neutral = R"({"attention_bias": false, "mlp_bias": false})"_json,
          .accepts = [](const KeyValues& keys) {
            return count_in(keys, "model.hidden") % count_in(keys, "model.heads") == 0;
          }};
}

ModelType mistral_type() {
  return {.name = "mistral",
          .architecture = "MistralForCausalLM",
          .context_length = 131'072,
          .fields = with_common_fields(R"({
            "vocab_size": 32000, "num_hidden_layers": 32, "hidden_size": 4096,
            "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
            "head_dim": null, "sliding_window": 4096})"),
          // With layer_types, transformers loads another type, ministral.
          .neutral = R"({"layer_types": null})"_json};
}

ModelType qwen2_type() {
  return {.name = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .context_length = 32'768,
          .fields = with_common_fields(R"({
            "vocab_size": 151936, "num_hidden_layers": 32, "hidden_size": 4096,
            "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
            "head_dim": null, "sliding_window": 4096, "use_sliding_window": false,
            "max_window_layers": 28, "layer_types": null})"),
          .implied = {{"model.qkv_bias", "true"}}};
}

ModelType qwen3_type() {
  return {.name = "qwen3",
          .architecture = "Qwen3ForCausalLM",
          .context_length = 32'768,
          .fields = with_common_fields(R"({
            "vocab_size": 151936, "num_hidden_layers": 32, "hidden_size": 4096,
            "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
            "head_dim": 128, "sliding_window": 4096, "use_sliding_window": false,
            "max_window_layers": 28, "layer_types": null})"),
          .neutral = R"({"attention_bias": false})"_json,
          .implied = {{"model.qk_norm", "true"}}};
}

ModelType qwen3_moe_type() {
  return {.name = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .context_length = 32'768,
          .fields = with_common_fields(R"({
            "vocab_size": 151936, "num_hidden_layers": 24, "hidden_size": 2048,
            "intermediate_size": 6144, "num_attention_heads": 32, "num_key_value_heads": 4,
            "head_dim": null, "sliding_window": 4096, "use_sliding_window": false,
            "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
            "mlp_only_layers": [], "norm_topk_prob": false})"),
          .neutral = R"({"attention_bias": false, "decoder_sparse_step": 1})"_json,
          .implied = {{"model.qk_norm", "true"},
                      {"moe.scoring", "softmax"},
                      {"moe.shared", "0"},
                      {"moe.groups", "1"},
                      {"moe.top_groups", "1"},
                      {"moe.scale", "1"}},
          .experts_field = "num_experts"};
}

ModelType deepseek_v3_type() {
  return {.name = "deepseek_v3",
          .architecture = "DeepseekV3ForCausalLM",
          .context_length = 4096,
          .fields = with_common_fields(R"({
            "vocab_size": 129280, "num_hidden_layers": 61, "hidden_size": 7168,
            "intermediate_size": 18432, "num_attention_heads": 128, "num_key_value_heads": 128,
            "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
            "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": true,
            "n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
            "n_shared_experts": 1, "first_k_dense_replace": 3, "n_group": 8, "topk_group": 4,
            "norm_topk_prob": true, "routed_scaling_factor": 2.5})"),
          // Only DeepSeek's own code reads the last three.
          .neutral = R"({"attention_bias": false, "scoring_func": "sigmoid",
                         "topk_method": "noaux_tc", "moe_layer_freq": 1})"_json,
          .implied = {{"model.attention", "mla"}, {"moe.scoring", "sigmoid"}},
          .experts_field = "n_routed_experts",
          // transformers rates each group by two experts.
          .accepts =
              [](const KeyValues& keys) {
                return count_in(keys, "moe.experts") != count_in(keys, "moe.groups");
              },
          .has_router_bias = true,
          .has_empty_experts = true,
          .has_prediction_layers = true};
}

/// That of modeling_braid.py. Its first exports were Llamas, so the newer fields default to that.
ModelType braid_type() {
  return {.name = "braid",
          .architecture = "BraidForCausalLM",
          .context_length = 2048,
          .fields = with_common_fields(R"({
            "vocab_size": null, "num_hidden_layers": null, "hidden_size": null,
            "intermediate_size": null, "attention_type": "gqa", "num_attention_heads": null,
            "num_key_value_heads": null, "head_dim": null, "qk_norm": false, "qkv_bias": false,
            "sliding_window": null, "use_sliding_window": false, "layer_types": null,
            "q_lora_rank": null, "kv_lora_rank": null, "qk_nope_head_dim": null,
            "qk_rope_head_dim": null, "v_head_dim": null, "rope_interleave": true,
            "n_routed_experts": 0, "num_experts_per_tok": null, "moe_intermediate_size": null,
            "n_shared_experts": 0, "first_k_dense_replace": 0, "scoring_func": null,
            "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1,
            "residual": null, "hc_streams": null, "hc_sinkhorn_iters": null, "hc_eps": null,
            "hc_clamp": [0, 0], "hc_pre": "dynamic", "hc_post": "dynamic", "hc_res": "dynamic"})"),
          .neutral = R"({"attention_bias": false, "mlp_bias": false})"_json,
          .has_router_bias = true};
}

}  // namespace

const std::vector<ModelType>& model_types() {
  static const std::vector<ModelType> types{llama_type(), mistral_type(),   qwen2_type(),
                                            qwen3_type(), qwen3_moe_type(), deepseek_v3_type(),
                                            braid_type()};
  return types;
}

const ModelType& type_of(const json& saved) {
  const json& name = field_of(saved, "model_type");
  std::vector<std::string> known;
  for (const ModelType& type : model_types()) {
    if (name == type.name) return type;
    if (type.is_stock()) known.push_back(type.name);
  }
  throw Error("its model_type is {}, and Braid reads only {}",
              name.is_null() ? "missing" : excerpt(name), fmt::join(known, ", "));
}

}  // namespace braid::hf
