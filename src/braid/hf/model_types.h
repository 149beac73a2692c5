#pragma once

#include <nlohmann/json.hpp>

#include "braid/hf/fields.h"

namespace braid::hf {

/// A model_type of config.json. Import and export both follow this description.
struct ModelType {
  std::string name;
  std::string architecture;
  int64_t context_length = 0;  ///< The default of max_position_embeddings.
  /// Which of `model_fields` the type has, each with transformers' default.
  nlohmann::json fields;
  /// Fields that ask for what Braid does not compute, unless they are absent or have this value.
  nlohmann::json neutral;
  /// The keys that no field sets, where they differ from Llama's.
  KeyValues implied;
  /// The field that transformers also knows as num_local_experts.
  std::string experts_field;
  /// Whether transformers takes these sizes.
  bool (*accepts)(const KeyValues&) = [](const KeyValues&) { return true; };

  bool has_router_bias = false;
  /// Whether shared experts have weights even if there are none: matrices without elements.
  bool has_empty_experts = false;
  /// Whether the files may hold layers for multi-token prediction, after the model's own.
  bool has_prediction_layers = false;

  /// Whether transformers has the code, which Braid's own type brings with it.
  bool is_stock() const { return name != "braid"; }
};

/// In the order in which an export prefers them. The last is Braid's own, which computes any model.
const std::vector<ModelType>& model_types();

/// The type of a config.json. An unknown one is an Error.
const ModelType& type_of(const nlohmann::json& saved);

}  // namespace braid::hf
