#pragma once

#include "braid/kernels/matmul.h"

// Braid's own matmul of bf16, for AMD's processors with bf16 units. There it beats oneDNN's, most
// of all with a transposed a. Like oneDNN, each thread has scratch memory of a fixed size.

namespace braid::cpu {

constexpr int64_t kMostSteps = 4096, kMostTransposedSteps = 512;

/// A longer sum reaches c in several parts, so c should then be f32.
inline int64_t blocked_matmul_steps(const kernels::MatmulOperand& a) {
  return a.transposed ? kMostTransposedSteps : kMostSteps;
}

/// Whether `blocked_matmul` can take `a` on this processor, and is the faster for it.
bool suits_blocked_matmul(const kernels::MatmulOperand& a);

void blocked_matmul(const kernels::MatmulOperand& a, const kernels::MatmulOperand& b,
                    const kernels::View& c, kernels::Write write);

}  // namespace braid::cpu
