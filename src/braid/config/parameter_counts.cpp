#include "braid/config/parameter_counts.h"

namespace braid::config {

ParameterCounts count_parameters(const model::ModelConfig& model) {
  ParameterCounts counts;
  for (const model::WeightInfo& weight : model::list_weights(model)) {
    const int64_t size = size_of(weight.shape);
    counts.total += size;
    if (weight.shape.front().axis == Axis::Vocab) counts.embedding += size;
    if (is_routed(weight)) counts.routed += size;
  }
  counts.active = counts.total - counts.routed;
  if (counts.routed > 0) counts.active += counts.routed / model.moe.experts * model.moe.top_k;
  return counts;
}

bool is_routed(const model::WeightInfo& weight) {
  return weight.name.find(".experts.") != std::string::npos;
}

}  // namespace braid::config
