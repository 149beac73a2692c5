#pragma once

#include <filesystem>
#include <vector>

#include "braid/hf/fields.h"
#include "braid/model/model_config.h"

// The config.json of a Hugging Face folder, in both directions.

namespace braid::hf {

/// What an export needs of a run's config.
struct ModelDescription {
  model::ModelConfig model;
  int64_t seq_len = 0;
  KeyValues spellings;
};

/// Whether train.init names a Hugging Face folder, and not an HDF5 file or a run.
bool is_pretrained(const std::filesystem::path& init);

/// The model that transformers 5 makes of a folder. The result has a model.residual only if the
/// model has mixing weights. A feature that Braid does not compute is an InputError that names it.
KeyValues read_pretrained_model(const std::filesystem::path& folder,
                                std::vector<std::string>& warnings);

/// The longest sequence that the folder's model is meant for.
int64_t context_length(const std::filesystem::path& folder);

/// Describes the model as the first of `model_types` that computes it. `has_router_bias` says
/// whether any router's bias differs from zero.
nlohmann::json to_config_json(const ModelDescription& description, bool has_router_bias);

}  // namespace braid::hf
