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

/// c = a b, or c += a b.
void matmul(const Factor& a, const Factor& b, const View& c, Write write);

}  // namespace braid::kernels
