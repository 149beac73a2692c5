#pragma once

#include "braid/model/module.h"
#include "braid/model/tokens.h"

namespace braid::model {

/// down(f(gate x) * up x), with an intermediate size of `width`.
graph::Tensor gated_mlp(const Module& self, graph::Tensor x, int64_t width);

/// What training needs of one layer's router, to balance it.
struct Router {
  graph::Tensor chosen;  ///< [tokens, experts]: 1 for a token's experts, and else 0.
  graph::Tensor bias;    ///< [experts]: a weight that sways the choice, and has no gradient.
  /// [tokens], or absent: its mean over a sequence is that sequence's balance loss.
  graph::Tensor imbalance;
};

/// The routed and the shared experts. Adds the layer's router to `routers`.
graph::Tensor mixture_of_experts(const Module& self, const Tokens& tokens, graph::Tensor x,
                                 std::vector<Router>& routers);

}  // namespace braid::model
