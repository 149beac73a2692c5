#include "braid/hf/export.h"

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/hf/json_file.h"
#include "braid/hf/model_types.h"
#include "braid/hf/partial_folder.h"
#include "braid/hf/weights.h"
#include "braid/model/weight_list.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kModelling =
#include "modeling_braid.py.inc"
    ;

/// The ancestor gives the context length that the model has learnt, and the special tokens' ids
/// unless a tokenizer does.
void inherit(const ExportOptions& options, json& config, TokenizerFiles& files) {
  fs::path file = options.ancestor / "config.json";
  try {
    const json theirs = read_object(file);
    const char* length = "max_position_embeddings";
    if (field_of(theirs, length).is_number_integer())
      config[length] = std::max<json>(config[length], theirs[length]);
    if (!options.tokenizer.empty()) return;
    copy_token_ids(theirs, config);
    file = options.ancestor / "generation_config.json";
    if (fs::exists(file)) files.contents[file.filename()] = read_object(file).dump(2) + "\n";
  } catch (const Error& error) {
    files.warnings.push_back(
        fmt::format("{}: {}; check the export's max_position_embeddings and eos_token_id",
                    file.string(), error.what()));
  }
}

bool has_router_bias(const std::vector<model::WeightInfo>& list,
                     const checkpoint::Weights& weights) {
  return std::ranges::any_of(list, [&](const model::WeightInfo& weight) {
    return is_router_bias(weight.name) &&
           std::ranges::any_of(weights.read(weight.name, weight.shape),
                               [](float value) { return value != 0; });
  });
}

void add_empty_experts(const model::ModelConfig& model,
                       std::vector<safetensors::NewTensor>& tensors, DType dtype) {
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    if (!model.has_experts(layer)) continue;
    for (const std::string_view part : {"gate", "up", "down"}) {
      tensors.push_back(
          {pretrained_name(fmt::format("layers.{}.mlp.shared_experts.{}_proj.weight", layer, part)),
           {part == "down" ? model.hidden : 0, part == "down" ? 0 : model.hidden},
           dtype,
           [](const safetensors::TakeValues&) {}});
    }
  }
}

/// The tensors read their values from `weights` when they are written.
std::vector<safetensors::NewTensor> tensors_of(const std::vector<model::WeightInfo>& list,
                                               const ModelType& type,
                                               const checkpoint::Weights& weights,
                                               const ExportOptions& options) {
  std::vector<safetensors::NewTensor> tensors;
  for (const model::WeightInfo& weight : list) {
    const bool is_bias = is_router_bias(weight.name);
    if (is_bias && !type.has_router_bias) continue;
    tensors.push_back({pretrained_name(weight.name), sizes_of(weight.shape),
                       weight.is_mixing || is_bias ? DType::F32 : options.dtype,
                       [&](const safetensors::TakeValues& take) {
                         if (options.check_stop) options.check_stop();
                         weights.read_in_chunks(weight.name, weight.shape, take);
                       }});
  }
  return tensors;
}

/// For this type, transformers 5 overrules the class that the tokenizer names.
void warn_of_qwen2_tokenizer(TokenizerFiles& files) {
  const auto settings = files.contents.find("tokenizer_config.json");
  if (settings == files.contents.end()) return;
  const json name = field_of(parse_object(settings->second), "tokenizer_class");
  if (name == "Qwen2Tokenizer" || name == "Qwen2TokenizerFast") return;
  files.warnings.push_back(fmt::format(
      "for a qwen2 model, AutoTokenizer takes Qwen2Tokenizer, which may split text otherwise; load "
      "this tokenizer with its own class, {}",
      excerpt(name)));
}

}  // namespace

Exported export_model(const ModelDescription& description, const checkpoint::Weights& weights,
                      const fs::path& folder, const ExportOptions& options) {
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder)))
    throw InputError("{} exists, and is no empty folder; give another --output", folder.string());
  const std::vector<model::WeightInfo> list = model::list_weights(description.model);
  json config = to_config_json(description, has_router_bias(list, weights));
  const ModelType& type = type_of(config);
  config["torch_dtype"] = options.dtype == DType::F32   ? "float32"
                          : options.dtype == DType::F16 ? "float16"
                                                        : "bfloat16";
  TokenizerFiles files;
  if (!options.tokenizer.empty()) {
    std::error_code absent;
    // An ancestor that is gone may have moved there.
    const bool is_inherited = options.is_trained_with_tokenizer ||
                              fs::equivalent(options.tokenizer, options.ancestor, absent) ||
                              (!options.ancestor.empty() && !fs::exists(options.ancestor, absent));
    files = adapt_tokenizer(options.tokenizer, is_inherited, config);
    if (type.name == "qwen2") warn_of_qwen2_tokenizer(files);
  }
  if (!options.ancestor.empty()) inherit(options, config, files);
  if (!type.is_stock()) files.contents["modeling_braid.py"] = kModelling;
  files.contents["config.json"] = config.dump(2) + "\n";

  std::vector<safetensors::NewTensor> tensors = tensors_of(list, type, weights, options);
  if (type.has_empty_experts && description.model.moe.shared == 0)
    add_empty_experts(description.model, tensors, options.dtype);

  PartialFolder partial(folder);
  write_weight_files(partial.path(), std::move(tensors), options.shard_bytes);
  for (const auto& [name, content] : files.contents) {
    const fs::path file = partial.path() / name;
    if (file.parent_path() != partial.path()) fs::create_directory(file.parent_path());
    replace_file(file, content);
  }
  partial.commit();
  return {type.name, !type.is_stock(), files.warnings};
}

}  // namespace braid::hf
