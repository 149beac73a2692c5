#pragma once

#include <map>

#include "braid/config/config.h"
#include "braid/model/parameters.h"

namespace braid::compiler {

/// Each weight's unsharded shape, and how it is updated.
struct GroupedWeight {
  Shape shape;
  optim::WeightGroup group;
  int group_index = 0;  ///< Among the model's different groups.
};
using GroupedWeights = std::map<graph::ValueId, GroupedWeight>;

/// Also tells the graph which weights need no gradient.
GroupedWeights group_weights(const Config& config, const model::Parameters& parameters);

}  // namespace braid::compiler
