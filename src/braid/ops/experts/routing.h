#pragma once

#include "braid/ops/common.h"

// What a router needs besides the primitives. These ops take f32, and have no gradient.

namespace braid::ops {

/// 1 for the k highest scores along the last axis, and 0 for the rest. Of equal ones the first
/// wins.
Tensor top_k(Tensor scores, int64_t k);

/// Gives each token the sum of the rows of x [tokens, D] over its whole sequence. `sequences`
/// [tokens], in i32, tells a micro-batch's sequences apart by numbers below `count`.
Tensor sequence_sum(Tensor x, Tensor sequences, int64_t count);

/// A tensor like x, with `value` in every element.
Tensor full_like(Tensor x, float value);

}  // namespace braid::ops
