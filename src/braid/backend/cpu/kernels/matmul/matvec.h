#pragma once

#include "braid/backend/cpu/kernels/kernels.h"

namespace braid::cpu {

/// y = matrix x, or y += matrix x, all in f32. x and y are single rows or columns.
void matvec(const View& matrix, const View& x, const View& y, Write write);

}  // namespace braid::cpu
