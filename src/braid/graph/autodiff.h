#pragma once

#include <functional>
#include <map>

#include "braid/graph/graph.h"

namespace braid::graph {

/// How gradients are summed. Both add nodes to the graph.
struct GradientSums {
  /// Joins two gradients of a value that is used twice.
  std::function<Tensor(Tensor, Tensor)> add;
  /// Takes one term of the gradient of a value in the pool, as soon as it exists.
  std::function<void(Tensor value, Tensor term)> accumulate;
};

/// Reverse-mode differentiation: appends the backward segments, which the gradient rules of the
/// forward nodes build from `seeds`, the gradients of some results, and from what is sent on.
void differentiate(Graph& graph, std::map<ValueId, Tensor> seeds, const GradientSums& sums);

}  // namespace braid::graph
