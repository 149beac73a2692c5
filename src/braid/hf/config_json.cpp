#include "braid/hf/config_json.h"

#include "braid/base/error.h"
#include "braid/hf/json_file.h"
#include "braid/hf/model_types.h"
#include "braid/hf/rope_json.h"
#include "braid/hf/weights.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// The keys that the type has no field for, each with the value that transformers' code has.
KeyValues fixed_keys(const ModelType& type) {
  KeyValues keys = type.implied;
  keys.insert({{"model.residual", "plain"},
               {"model.attention", "gqa"},
               {"model.head_dim", "0"},
               {"model.qk_norm", "false"},
               {"model.qkv_bias", "false"},
               {"model.sliding_window", "0"},
               {"model.full_layers", "0"},
               {"moe.experts", "0"}});
  for (const Field& field : model_fields()) {
    if (type.fields.contains(field.name)) keys.erase(field.key);
  }
  return keys;
}

/// Whether the key is about a part that the model has.
bool applies(std::string_view key, const KeyValues& keys) {
  if (key.starts_with("mla.")) return keys.at("model.attention") == "mla";
  if (key.starts_with("moe.") && key != "moe.experts") return keys.at("moe.experts") != "0";
  if (key.starts_with("mhc.") || key == "model.streams")
    return keys.at("model.residual") != "plain";
  return true;
}

/// Of the ways to describe one model, takes that with the fewest features.
void simplify(KeyValues& keys) {
  const auto count = [&](const char* key) { return keys.contains(key) ? count_in(keys, key) : 0; };
  const bool is_latent = keys.at("model.attention") == "mla";
  if (is_latent) keys["model.kv_heads"] = keys["model.heads"];
  if (is_latent || count("model.head_dim") * count("model.heads") == count("model.hidden"))
    keys["model.head_dim"] = "0";
  if (count("model.sliding_window") == 0 || count("model.full_layers") >= count("model.layers"))
    keys["model.sliding_window"] = keys["model.full_layers"] = "0";
  if (count("moe.dense_layers") >= count("model.layers")) keys["moe.experts"] = "0";
  if (count("moe.top_groups") == count("moe.groups"))
    keys["moe.groups"] = keys["moe.top_groups"] = "1";
}

void check_neutral(const json& saved, const ModelType& type) {
  json neutral = R"({"attention_dropout": 0, "partial_rotary_factor": 1, "rope_interleaved": false,
      "quantization_config": null, "configuration_files": null, "is_causal": true})"_json;
  for (const auto& [field, value] : type.neutral.items()) neutral[field] = value;
  for (const auto& [field, value] : neutral.items()) {
    if (field_of(saved, field).is_null() || saved[field] == value) continue;
    if (field == "quantization_config")
      throw Error("its quantization_config is set; convert its weights to bf16, and remove it");
    throw Error("its {} is {}, which Braid does not compute; it has only {}", field,
                excerpt(saved[field]), value.dump());
  }
}

int64_t context_length_in(const json& saved) {
  constexpr int64_t kMostLength = int64_t{1} << 24;
  const json& length = field_of(saved, "max_position_embeddings");
  if (length.is_null()) return type_of(saved).context_length;
  if (!length.is_number() || length < 1)
    throw Error("its max_position_embeddings is {}, and must be at least 1", excerpt(length));
  return length > kMostLength ? kMostLength : length.get<int64_t>();
}

KeyValues keys_in(json saved, std::vector<std::string>& warnings) {
  const ModelType& type = type_of(saved);
  check_neutral(saved, type);
  if (const json alias = field_of(saved, "num_local_experts");
      !type.experts_field.empty() && !alias.is_null())
    saved[type.experts_field] = alias;
  if (type.is_stock() && field_of(saved, "auto_map").contains("AutoModelForCausalLM")) {
    warnings.push_back(
        fmt::format("its auto_map names code of its own; Braid computes transformers' {} instead",
                    type.architecture));
  }

  KeyValues keys = fixed_keys(type);
  keys.emplace("model.full_layers", "0");
  for (const Field& field : model_fields()) {
    if (type.fields.contains(field.name) && applies(field.key, keys))
      field.read(saved, type.fields, keys);
  }
  read_rope(saved, context_length_in(saved), keys, warnings);
  simplify(keys);
  const KeyValues all = keys;
  std::erase_if(keys, [&](const auto& entry) { return !applies(entry.first, all); });
  if (keys["model.residual"] == "plain") keys.erase("model.residual");
  return keys;
}

/// The files can hold other weights than config.json says.
void consult_weights(const fs::path& folder, const ModelType& type, KeyValues& keys,
                     std::vector<std::string>& warnings) {
  if (keys["model.tie_embeddings"] == "true" &&
      has_own_head(folder, count_in(keys, "model.vocab"), count_in(keys, "model.hidden"))) {
    keys["model.tie_embeddings"] = "false";
    warnings.emplace_back(
        "it has tie_word_embeddings, but lm_head.weight differs from the embedding table, so both "
        "are kept, as in transformers 5");
  }
  if (type.has_prediction_layers && holds_prediction_layers(folder)) {
    warnings.push_back(fmt::format(
        "the weights from model.layers.{} on are for multi-token prediction, and are left out, as "
        "in transformers",
        keys["model.layers"]));
  }
}

bool computes(const ModelType& type, const KeyValues& keys, bool has_router_bias) {
  for (const auto& [key, value] : fixed_keys(type)) {
    if (applies(key, keys) && keys.at(key) != value) return false;
  }
  return type.accepts(keys) && (type.has_router_bias || !has_router_bias);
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
    const json saved = read_object(file);
    std::vector<std::string> found;
    KeyValues keys = keys_in(saved, found);
    consult_weights(folder, type_of(saved), keys, found);
    for (const std::string& warning : found)
      warnings.push_back(fmt::format("{}: {}", file, warning));
    return keys;
  } catch (const std::exception& error) {
    throw InputError("{}: {}", file, error.what());
  }
}

int64_t context_length(const fs::path& folder) {
  const fs::path file = folder / "config.json";
  return blaming(file.string(), [&] { return context_length_in(read_object(file)); });
}

json to_config_json(const ModelDescription& description, bool has_router_bias) {
  KeyValues keys = description.spellings;
  simplify(keys);
  const ModelType& type = *std::ranges::find_if(
      model_types(), [&](const ModelType& one) { return computes(one, keys, has_router_bias); });

  const Rope& rope = description.model.rope;
  const int64_t scaled_length =
      rope.factor == 1 ? 0 : std::llround(rope.factor * static_cast<double>(rope.length));
  json saved{{"model_type", type.name},
             {"architectures", {type.architecture}},
             {"max_position_embeddings", std::max(description.seq_len, scaled_length)},
             {"attention_dropout", 0.0},
             {"bos_token_id", nullptr},
             {"eos_token_id", nullptr}};
  for (const auto& [field, value] : type.neutral.items()) {
    if (!value.is_null()) saved[field] = value;
  }
  for (const Field& field : model_fields()) {
    if (type.fields.contains(field.name) && (type.is_stock() || applies(field.key, keys)))
      field.write(keys, saved);
  }
  write_rope(rope, keys, saved);
  if (!type.is_stock()) {
    saved["auto_map"] = {{"AutoConfig", "modeling_braid.BraidConfig"},
                         {"AutoModelForCausalLM", "modeling_braid.BraidForCausalLM"}};
  }
  return saved;
}

}  // namespace braid::hf
