#pragma once

#include <set>

#include "braid/parallel/common.h"

namespace braid::parallel {

struct ExpertSplit {
  ProcessGroup group, rounds_group;
  double capacity = 1;  ///< The load, over the mean, that fits the first round.
  /// Whether each rank's tokens take a round of their own. Then no matmul or sum depends on which
  /// micro-batches meet, as train.reproducible needs.
  bool is_by_source = false;
};

/// Expert parallelism: the rank keeps its share of each layer's experts, which may be none, and
/// tokens travel to them and back by all-to-all. They leave as soon as they are routed, so that
/// the shared experts run meanwhile. Returns the weights of the rank's experts; on a single rank,
/// where they are like any others, none.
std::set<ValueId> apply_expert_parallel(Graph& graph, const ExpertSplit& split);

}  // namespace braid::parallel
