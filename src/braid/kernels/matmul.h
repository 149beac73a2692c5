#pragma once

#include "braid/kernels/view.h"

namespace braid::kernels {

struct Factor {
  View view;
  bool transposed = false;

  int64_t rows() const { return transposed ? view.columns : view.rows; }
  int64_t columns() const { return transposed ? view.rows : view.columns; }
};

inline Factor transposed(const View& view) { return {view, true}; }

/// Room to convert operands, whichever way this processor needs. None if all are f32.
int64_t matmul_workspace(const View& a, const View& b, const View& c);

/// c = a b, or c += a b, summed in f32. If any of the three is bf16, a processor with bf16 units
/// rounds both factors to that; any other widens them to f32, which is faster than emulating.
void matmul(const Factor& a, const Factor& b, const View& c, Write write, Address workspace);

}  // namespace braid::kernels
