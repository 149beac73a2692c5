#include "braid/hf/export.h"

#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/hf/json_file.h"
#include "braid/hf/partial_folder.h"
#include "braid/hf/safetensors.h"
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

void write_weights(const model::ModelConfig& model, const checkpoint::Weights& weights,
                   const fs::path& file, const ExportOptions& options) {
  std::vector<safetensors::NewTensor> tensors;
  for (const model::WeightInfo& parameter : model::list_weights(model)) {
    tensors.push_back({pretrained_name(parameter.name), sizes_of(parameter.shape),
                       parameter.is_mixing ? DType::F32 : options.dtype, [&, parameter] {
                         if (options.check_stop) options.check_stop();
                         return weights.read(parameter.name, parameter.shape);
                       }});
  }
  safetensors::write(file, std::move(tensors));
}

}  // namespace

std::vector<std::string> export_model(const ModelDescription& description,
                                      const checkpoint::Weights& weights, const fs::path& folder,
                                      const ExportOptions& options) {
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder)))
    throw InputError("{} exists, and is no empty folder; give another --output", folder.string());
  json config = to_config_json(description);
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
  }
  if (!options.ancestor.empty()) inherit(options, config, files);
  if (config.contains("auto_map")) files.contents["modeling_braid.py"] = kModelling;
  files.contents["config.json"] = config.dump(2) + "\n";

  PartialFolder partial(folder);
  write_weights(description.model, weights, partial.weights(), options);
  for (const auto& [name, content] : files.contents) {
    const fs::path file = partial.path() / name;
    if (file.parent_path() != partial.path()) fs::create_directory(file.parent_path());
    replace_file(file, content);
  }
  partial.commit();
  return files.warnings;
}

}  // namespace braid::hf
