#pragma once

#include <functional>
#include <map>

#include "braid/graph/graph.h"

namespace braid::graph {

/// The callbacks with which autodiff adds up gradients. Both add nodes to the graph.
struct GradientCallbacks {
  /// Adds two gradients of an activation that has two readers.
  std::function<Tensor(Tensor, Tensor)> add;
  /// Accumulates one term of a parameter's gradient, as soon as the term exists.
  std::function<void(Tensor value, Tensor term)> accumulate;
};

/// Sets `needs_gradient` of every value that depends on one which has it. Call it before a graph is
/// split among ranks, so that all agree on which gradients travel.
void trace_gradients(Graph& graph);

/// Reverse-mode autodiff: appends the backward segments. The forward nodes' gradient rules build
/// them from `seeds`, the gradients of some results, and from the next stage's gradients. What
/// serves only frozen parameters is left out.
void differentiate(Graph& graph, std::map<ValueId, Tensor> seeds,
                   const GradientCallbacks& callbacks);

}  // namespace braid::graph
