#pragma once

#include "braid/ops/experts/exchange.h"

// The ops that take tokens to other ranks' experts and back, in the first round.

namespace braid::ops {

/// Where a micro-batch's tokens go. All three tensors are i32.
struct Route {
  Traffic traffic;
  Tensor lists;       ///< [ranks, tokens]: this rank's tokens for each destination.
  Tensor own_counts;  ///< [1, ranks]: how many those are.
  Tensor counts;      ///< [ranks, ranks]: every rank's `own_counts`.
};

/// Lists the destinations of the tokens with these routing `weights`, and all-gathers the counts.
Route route_tokens(Tensor weights, const Traffic& traffic);

/// Sends rows of x [tokens, D] to their destinations, and returns what arrives here.
Tensor dispatch(Tensor x, const Route& route, Columns columns);

/// Sends the experts' `results` back, and returns each token's sum of them, which is `like` that.
Tensor combine(Tensor results, const Route& route, Tensor like);

}  // namespace braid::ops
