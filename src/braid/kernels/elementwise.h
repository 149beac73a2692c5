#pragma once

#include "braid/kernels/view.h"

namespace braid::kernels {

/// Any dtype can be filled with zero; f32 and bf16 with any value.
void fill(const View& to, float value);

/// to = from, or to += from, each in f32 or bf16.
void copy(const View& from, const View& to, Write write);

/// sum = a + b, which may lie in either's memory.
void add(const View& a, const View& b, const View& sum);

/// difference = a - b. An absent `a` counts as zero.
void subtract(const View& a, const View& b, const View& difference);

/// y = silu(gate) * up.
void swiglu_forward(const View& gate, const View& up, const View& y);
/// An output may lie in any input's memory.
void swiglu_backward(const View& gate, const View& up, const View& dy, const View& d_gate,
                     const View& d_up);

}  // namespace braid::kernels
