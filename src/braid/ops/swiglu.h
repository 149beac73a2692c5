#pragma once

#include "braid/ops/common.h"

namespace braid::ops {

/// silu(gate) * up.
Tensor swiglu(Tensor gate, Tensor up);

}  // namespace braid::ops
