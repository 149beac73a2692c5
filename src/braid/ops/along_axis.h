#pragma once

#include "braid/ops/primitives.h"

namespace braid::ops {

/// The gradient rule of the primitives that go along an axis.
Tensor gradient_along(kernels::fused::Opcode opcode, size_t axis, int64_t offset,
                      const Derivation& node);

}  // namespace braid::ops
