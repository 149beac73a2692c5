#pragma once

#include "braid/ops/common.h"

// The only ops that communicate. `parts` gives each rank's elements of the whole. Each writes to a
// tensor that the caller supplies, which may be a view into the other operand.

namespace braid::ops {

/// Each is the other's gradient.
void all_gather_v(Tensor part, Tensor whole, std::vector<Range> parts);
void reduce_scatter_v(Tensor whole, Tensor part, std::vector<Range> parts);

/// Its own gradient.
void all_reduce(Tensor x, Tensor sum);

}  // namespace braid::ops
