#include "braid/hf/config_json.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "braid/model/weight_list.h"
#include "support/checks.h"
#include "support/configs.h"

namespace braid::test {
namespace {

using nlohmann::json;

Config imported(const json& saved, std::vector<std::string> flags = {}) {
  const TempDir folder;
  folder.write("config.json", saved.dump());
  flags.insert(flags.begin(), {"train.init=" + folder.path().string()});
  if (saved["model_type"] != "braid") flags.emplace_back("model.residual=plain");
  return synthetic_config(flags);
}

json exported(const Config& config, bool has_router_bias = false) {
  return hf::to_config_json({config.model, config.data.seq_len, config.spellings}, has_router_bias);
}

int64_t parameters_of(const Config& config) {
  int64_t count = 0;
  for (const model::WeightInfo& weight : model::list_weights(config.model))
    count += size_of(weight.shape);
  return count;
}

TEST(ConfigJson, DeepSeekV3HasItsPublishedSizeAndScaling) {
  const Config config = imported(R"({
    "model_type": "deepseek_v3", "ep_size": 1, "moe_layer_freq": 1, "num_nextn_predict_layers": 1,
    "scoring_func": "sigmoid", "topk_method": "noaux_tc", "max_position_embeddings": 163840,
    "rope_theta": 10000, "rope_scaling": {"type": "yarn", "factor": 40, "beta_fast": 32,
      "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0,
      "original_max_position_embeddings": 4096}})"_json);
  EXPECT_EQ(parameters_of(config), 671'026'419'200);
  EXPECT_EQ(config.model.rope.amplitude(), 1);
  EXPECT_EQ(config.model.mla.mscale_all_dim, 1);
  EXPECT_EQ(exported(config)["max_position_embeddings"], 163'840);
}

TEST(ConfigJson, QwensHaveTheirPublishedSizes) {
  const Config small = imported(R"({
    "model_type": "qwen2", "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24,
    "num_attention_heads": 14, "num_key_value_heads": 2, "tie_word_embeddings": true,
    "max_window_layers": 21, "sliding_window": 32768, "use_sliding_window": false,
    "rope_theta": 1000000.0, "use_mrope": false})"_json);
  EXPECT_EQ(parameters_of(small), 494'032'768);
  EXPECT_EQ(small.model.sliding_window, 0);
  const Config mixture = imported(R"({
    "model_type": "qwen3_moe", "head_dim": 128, "num_hidden_layers": 48, "num_experts": 128,
    "max_window_layers": 48, "sliding_window": null, "rope_scaling": null, "mlp_only_layers": [],
    "decoder_sparse_step": 1, "norm_topk_prob": true, "router_aux_loss_coef": 0.001})"_json);
  const int64_t router_biases = int64_t{48} * 128;
  EXPECT_EQ(parameters_of(mixture), 30'532'122'624 + router_biases);
}

TEST(ConfigJson, NullIsNotTheSameAsAbsent) {
  const model::ModelConfig absent = imported({{"model_type", "mistral"}}).model;
  EXPECT_EQ(absent.sliding_window, 4096);
  EXPECT_EQ(absent.kv_heads, 8);
  const model::ModelConfig null =
      imported(
          R"({"model_type": "mistral", "sliding_window": null, "num_key_value_heads": null})"_json)
          .model;
  EXPECT_EQ(null.sliding_window, 0);
  EXPECT_EQ(null.kv_heads, 32);
}

TEST(ConfigJson, YarnDerivesWhatIsMissing) {
  const Rope rope = imported(R"({"model_type": "qwen3", "rope_parameters": {"rope_type": "yarn",
    "factor": null, "original_max_position_embeddings": 8192, "beta_fast": 0, "mscale": 2}})"_json)
                        .model.rope;
  EXPECT_EQ(rope.factor, 4);
  EXPECT_EQ(rope.beta_fast, 32);
  EXPECT_DOUBLE_EQ(rope.amplitude(), 1 + 0.1 * std::log(4));
}

TEST(ConfigJson, YarnByFlagExtendsTheModelsOwnContext) {
  const json llama{{"model_type", "llama"}, {"max_position_embeddings", 3000}};
  std::vector<std::string> flags{"model.rope_type=yarn", "model.rope_factor=4"};
  EXPECT_EQ(imported(llama, flags).spelling("model.rope_length"), "3000");
  flags.emplace_back("model.rope_length=1000");
  EXPECT_EQ(imported(llama, flags).spelling("model.rope_length"), "1000");
}

TEST(ConfigJson, AKeyMaySpellOutWhatTheModelImplies) {
  const json llama{{"model_type", "llama"}};
  EXPECT_EQ(imported(llama, {"model.head_dim=128"}).model.key_width(), 128);
  EXPECT_THAT(error_of([&] { imported(llama, {"model.head_dim=64"}); }), HasSubstr("head_dim"));
}

TEST(ConfigJson, WhatBraidDoesNotComputeIsNamed) {
  const json cases = R"([
    ["llama", "attention_bias", true], ["llama", "mlp_bias", true], ["llama", "head_dim", 2.5],
    ["qwen3", "attention_bias", true], ["qwen3", "layer_types", ["full_attention"]],
    ["qwen2", "layer_types", ["sliding_attention", "full_attention"]],
    ["mistral", "layer_types", ["full_attention", "sliding_attention"]],
    ["qwen3_moe", "decoder_sparse_step", 2], ["qwen3_moe", "mlp_only_layers", [1]],
    ["deepseek_v3", "quantization_config", {"quant_method": "fp8"}],
    ["deepseek_v3", "scoring_func", "softmax"], ["deepseek_v3", "n_routed_experts", "many"],
    ["mistral", "partial_rotary_factor", 0.5], ["llama", "model_type", "gemma"]])"_json;
  for (const json& one : cases) {
    json saved{{"model_type", one[0]}, {"num_hidden_layers", 2}, {"use_sliding_window", true}};
    const std::string field = one[1];
    saved[field] = one[2];
    EXPECT_THAT(error_of([&] { imported(saved); }), HasSubstr("its " + field + " is"));
  }
}

TEST(ConfigJson, AnExportTakesTheFirstTypeThatComputesTheModel) {
  const std::string norm = "model.qk_norm=true", latent = "model.attention=mla";
  const std::string experts = "moe.experts=4", sigmoid = "moe.scoring=sigmoid";
  const std::string window = "model.sliding_window=9";
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases{
      {"llama", {"model.head_dim=6", "model.rope_type=yarn", "model.rope_factor=2"}},
      {"llama", {window, "model.full_layers=4", experts, "moe.dense_layers=4"}},
      {"mistral", {window}},
      {"mistral", {"model.heads=3", "model.head_dim=6"}},
      {"qwen2", {"model.qkv_bias=true", window, "model.full_layers=1"}},
      {"qwen3", {norm}},
      {"qwen3_moe", {norm, experts, window, "moe.groups=2", "moe.dense_layers=2"}},
      {"deepseek_v3", {latent, "model.kv_heads=1"}},
      {"deepseek_v3", {latent, experts, sigmoid, "moe.groups=2", "moe.top_groups=1"}},
      {"braid", {window, "model.full_layers=1"}},
      {"braid", {experts}},
      {"braid", {norm, experts, "moe.shared=1"}},
      {"braid", {norm, experts, "moe.scale=2"}},
      {"braid", {norm, experts, sigmoid}},
      {"braid", {latent, experts}},
      {"braid", {latent, window}},
      {"braid", {latent, experts, sigmoid, "moe.groups=4", "moe.top_groups=2"}},
      {"braid", {"model.residual=hc", latent, experts}}};
  for (auto [type, flags] : cases) {
    SCOPED_TRACE(fmt::format("{}", flags));
    flags.insert(flags.begin(), "model.residual=plain");
    const Config config = synthetic_config(flags);
    const json saved = exported(config);
    EXPECT_EQ(saved["model_type"], type);
    const Config again =
        imported(saved, {"model.residual=" + config.spellings.at("model.residual")});
    EXPECT_EQ(parameters_of(again), parameters_of(config));
    EXPECT_EQ(exported(again)["model_type"], type);
  }
  const Config mixture = synthetic_config({"model.residual=plain", norm, experts});
  EXPECT_EQ(exported(mixture, /*has_router_bias=*/true)["model_type"], "braid");
}

}  // namespace
}  // namespace braid::test
