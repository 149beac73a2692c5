#pragma once

#include "braid/ops/common.h"

namespace braid::ops {

/// x [tokens, in] times the transpose of weight [out, in]. Streams [tokens, N, in] give
/// [tokens, N, out].
Tensor linear(Tensor x, Tensor weight);

/// The rows of table [vocab, D] at the token ids in tokens [T], as `dtype`.
Tensor embedding(Tensor tokens, Tensor table, DType dtype);

/// A copy of some `rows` of a weight, which count along `axis`.
Tensor take_rows(Tensor weight, Range rows, Axis axis);

}  // namespace braid::ops
