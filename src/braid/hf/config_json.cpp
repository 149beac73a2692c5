#include "braid/hf/config_json.h"

#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/hf/json_file.h"
#include "braid/hf/weights.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// A field of config.json, and the config key that means the same.
struct FieldName {
  const char* field;
  const char* key;
  bool is_real = false;            ///< transformers tells 8 from 8.0.
  const char* fallback = nullptr;  ///< transformers' default. Without one, the field is required.
};

constexpr int64_t kMostSize = int64_t{1} << 24;
constexpr bool kReal = true;
const std::vector<FieldName> kLlama{
    {"vocab_size", "model.vocab"},
    {"num_hidden_layers", "model.layers"},
    {"hidden_size", "model.hidden"},
    {"num_attention_heads", "model.heads"},
    {"num_key_value_heads", "model.kv_heads"},
    {"intermediate_size", "model.ffn"},
    {"rms_norm_eps", "model.norm_eps", kReal, "1e-06"},
    {"tie_word_embeddings", "model.tie_embeddings", !kReal, "false"},
    {"rope_theta", "model.rope_theta", kReal, "10000"}};
const std::vector<FieldName> kScaling{{"factor", "model.rope_factor", kReal},
                                      {"original_max_position_embeddings", "model.rope_length"},
                                      {"low_freq_factor", "model.rope_low", kReal},
                                      {"high_freq_factor", "model.rope_high", kReal}};
const std::vector<FieldName> kMixing{{"hc_streams", "model.streams"},
                                     {"hc_sinkhorn_iters", "mhc.sinkhorn_iters"},
                                     {"hc_eps", "mhc.eps", kReal}};

/// Each hidden_act, and its model.activation. An export takes the first that matches.
const std::vector<std::pair<std::string, std::string>> kActivations{{"silu", "swiglu"},
                                                                    {"swish", "swiglu"},
                                                                    {"gelu_pytorch_tanh", "geglu"},
                                                                    {"gelu_new", "geglu"},
                                                                    {"relu", "reglu"}};

std::string activation_for(const json& hidden_act) {
  for (const auto& [name, activation] : kActivations) {
    if (hidden_act == name) return activation;
  }
  throw Error(
      "its hidden_act is {}, which Braid does not compute; it has silu, gelu_pytorch_tanh and relu",
      excerpt(hidden_act));
}

/// Fields that ask for what Braid does not compute, unless they are absent or have this value.
json neutral_fields(int64_t head_dim) {
  return {{"attention_bias", false},
          {"mlp_bias", false},
          {"attention_dropout", 0},
          {"head_dim", head_dim},
          {"partial_rotary_factor", 1},
          {"rope_interleaved", false},
          {"quantization_config", nullptr},
          {"configuration_files", nullptr},
          {"is_causal", true}};
}

json without_nulls(const json& object) {
  json fields = json::object();
  for (const auto& [name, value] : object.items()) {
    if (!value.is_null()) fields[name] = value;
  }
  return fields;
}

/// RoPE's fields. rope_scaling replaces all of rope_parameters, and the top level fills the gaps.
json rope_in(const json& saved, std::vector<std::string>& warnings) {
  const json& scaling = field_of(saved, "rope_scaling");
  const json& parameters = field_of(saved, "rope_parameters");
  const char* name = scaling.empty() ? "rope_parameters" : "rope_scaling";
  const json& group = field_of(saved, name);
  if (!group.empty() &&
      (!group.is_object() || std::any_of(group.begin(), group.end(),
                                         [](const json& value) { return value.is_object(); })))
    throw Error("its {} is {}, which Braid does not compute", name, excerpt(group));
  if (!scaling.empty() && !parameters.empty() && scaling != parameters)
    warnings.emplace_back(
        "its rope_scaling replaces all of its rope_parameters, as in transformers");
  json rope = without_nulls(group);
  rope.emplace("rope_type", rope.value("type", json("default")));
  if (saved.contains("rope_theta")) rope.emplace("rope_theta", saved["rope_theta"]);
  const char* length = "original_max_position_embeddings";
  if (saved.contains(length)) rope[length] = saved[length];
  rope.emplace(length, saved.value("max_position_embeddings", json(2048)));
  return rope;
}

int64_t size_in(const json& saved, const char* field) {
  const json& size = field_of(saved, field);
  if (size.is_null()) throw Error("it has no {}", field);
  if (!size.is_number() || size < 1 || size > kMostSize)
    throw Error("its {} is {}, and must be from 1 to {}", field, excerpt(size), kMostSize);
  return size.get<int64_t>();
}

void check_neutral(const json& saved) {
  const json neutral =
      neutral_fields(size_in(saved, "hidden_size") / size_in(saved, "num_attention_heads"));
  for (const auto& [field, value] : neutral.items()) {
    if (saved.value(field, value) == value) continue;
    throw Error("its {} is {}, which Braid does not compute; it has only {}", field,
                excerpt(saved[field]), value.dump());
  }
}

KeyValues settings_in(const fs::path& folder, std::vector<std::string>& warnings) {
  json saved = without_nulls(read_object(folder / "config.json"));
  const json type = saved.value("model_type", json("missing"));
  if (type != "llama" && type != "braid")
    throw Error("its model_type is {}, and Braid reads only llama", excerpt(type));
  const json rope = rope_in(saved, warnings);
  saved["rope_theta"] = field_of(rope, "rope_theta");
  if (const char* part = "partial_rotary_factor"; rope.value(part, json(1)) != 1)
    saved[part] = rope[part];
  check_neutral(saved);
  saved.emplace("num_key_value_heads", saved["num_attention_heads"]);
  const json tied = saved.value("tie_word_embeddings", json(false));
  if ((tied == true || tied == 1) &&
      has_own_head(folder, size_in(saved, "vocab_size"), size_in(saved, "hidden_size"))) {
    saved["tie_word_embeddings"] = false;
    warnings.emplace_back(
        "it has tie_word_embeddings, but lm_head.weight differs from the embedding table, so both "
        "are kept, as in transformers 5");
  }
  if (type == "llama" && field_of(saved, "auto_map").contains("AutoModelForCausalLM")) {
    warnings.emplace_back(
        "its auto_map names code of its own; Braid computes transformers' Llama instead");
  }

  KeyValues settings;
  const auto take = [&](const json& from, const std::vector<FieldName>& names) {
    for (const FieldName& name : names) {
      const json& value = field_of(from, name.field);
      if (value.is_null() && name.fallback == nullptr) throw Error("it has no {}", name.field);
      if (value.is_string() || value.is_structured())
        throw Error("its {} is {}, which is no number or switch", name.field, excerpt(value));
      settings.emplace_back(name.key, value.is_null() ? name.fallback : value.dump());
    }
  };
  take(saved, kLlama);
  settings.emplace_back("model.activation",
                        activation_for(saved.value("hidden_act", json("silu"))));
  if (rope["rope_type"] == "llama3") {
    take(rope, kScaling);
  } else if (rope["rope_type"] == "default") {
    settings.emplace_back("model.rope_factor", "1");
  } else {
    throw Error("its rope_type is {}, which Braid does not compute; it has default and llama3",
                excerpt(rope["rope_type"]));
  }
  if (type == "braid") {
    take(saved, kMixing);
    const std::array<double, 2> clamp = saved.value("hc_clamp", json{0, 0});
    settings.emplace_back("mhc.clamp", fmt::format("{},{}", clamp[0], clamp[1]));
    settings.emplace_back("model.residual", excerpt(saved.at("residual")));
  }
  return settings;
}

json fields_of(const ModelDescription& config, const std::vector<FieldName>& names) {
  json fields;
  for (const FieldName& name : names) {
    json& value = fields[name.field] = json::parse(config.spellings.at(name.key));
    if (name.is_real) value = value.get<double>();
  }
  return fields;
}

}  // namespace

bool is_pretrained(const fs::path& init) {
  std::error_code unreadable;
  return !init.empty() && fs::exists(init / "config.json", unreadable);
}

KeyValues read_pretrained_model(const fs::path& folder, std::vector<std::string>& warnings) {
  if (fs::exists(folder / "adapter_config.json") &&
      (fs::exists(folder / "adapter_model.safetensors") ||
       fs::exists(folder / "adapter_model.bin"))) {
    throw InputError(
        "{} has an adapter_config.json, and Braid applies no adapter; merge it into the weights, "
        "as peft's merge_and_unload does, or move it away",
        folder.string());
  }
  const std::string file = (folder / "config.json").string();
  try {
    std::vector<std::string> found;
    KeyValues settings = settings_in(folder, found);
    for (const std::string& warning : found)
      warnings.push_back(fmt::format("{}: {}", file, warning));
    return settings;
  } catch (const std::exception& error) {
    throw InputError("{}: {}", file, error.what());
  }
}

int64_t context_length(const fs::path& folder) {
  const fs::path file = folder / "config.json";
  return blaming(file.string(), [&] {
    json saved = without_nulls(read_object(file));
    saved.emplace("max_position_embeddings", 2048);
    return size_in(saved, "max_position_embeddings");
  });
}

json to_config_json(const ModelDescription& config) {
  const model::ModelConfig& model = config.model;
  json saved = neutral_fields(model.hidden / model.heads);
  for (const char* foreign : {"partial_rotary_factor", "rope_interleaved", "quantization_config",
                              "configuration_files", "is_causal"})
    saved.erase(foreign);
  saved["attention_dropout"] = 0.0;
  saved.update(fields_of(config, kLlama));
  for (const auto& [name, activation] : kActivations) {
    if (activation == config.spellings.at("model.activation")) saved.emplace("hidden_act", name);
  }
  if (!saved.contains("hidden_act"))
    throw InputError("transformers has no name for model.activation = {}",
                     config.spellings.at("model.activation"));
  saved.update({{"model_type", "llama"},
                {"architectures", {"LlamaForCausalLM"}},
                {"max_position_embeddings", config.seq_len},
                {"bos_token_id", nullptr},
                {"eos_token_id", nullptr}});
  if (model.rope.factor != 1) {
    (saved["rope_scaling"] = fields_of(config, kScaling))["rope_type"] = "llama3";
    saved["max_position_embeddings"] =
        std::max<int64_t>(config.seq_len, std::llround(model.rope.factor * model.rope.length));
  }
  if (model.residual == model::ResidualForm::Plain) return saved;
  saved.update(fields_of(config, kMixing));
  saved.update({{"model_type", "braid"},
                {"architectures", {"BraidForCausalLM"}},
                {"auto_map",
                 {{"AutoConfig", "modeling_braid.BraidConfig"},
                  {"AutoModelForCausalLM", "modeling_braid.BraidForCausalLM"}}},
                {"residual", config.spellings.at("model.residual")},
                {"hc_clamp", {model.mhc.clamp_min, model.mhc.clamp_max}}});
  return saved;
}

}  // namespace braid::hf
