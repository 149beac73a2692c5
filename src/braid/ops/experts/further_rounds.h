#pragma once

#include "braid/ops/experts/dispatch.h"
#include "braid/ops/experts/weighted_activation.h"

namespace braid::ops {

/// The experts' results for the rows of x that the route's first round had no room for, and zeros
/// elsewhere. `matrices` are those of this rank's experts. The op takes as many rounds as the load
/// demands, often none, in a fixed workspace: it saves nothing, and its gradient sends x again.
/// `group` has the route's ranks, but no other op's collectives.
Tensor further_rounds(Tensor x, Tensor weights, const Tensors& matrices, const Route& route,
                      graph::ProcessGroup group, const Activate& activate);

}  // namespace braid::ops
