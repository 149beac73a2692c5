#pragma once

#include "braid/model/weight_list.h"

namespace braid::config {

/// A model's size. The active parameters are those that one token uses: all but the routed experts
/// that it does not go to.
struct ParameterCounts {
  int64_t total = 0;
  int64_t active = 0;
  int64_t embedding = 0;  ///< Of the embedding and the LM head.
  int64_t routed = 0;     ///< Of all the routed experts.

  int64_t non_embedding() const { return total - embedding; }
  int64_t active_non_embedding() const { return active - embedding; }
};

ParameterCounts count_parameters(const model::ModelConfig& model);

/// Whether the weight is a routed expert's.
bool is_routed(const model::WeightInfo& weight);

}  // namespace braid::config
