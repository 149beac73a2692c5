#pragma once

#include "braid/kernels/view.h"

// Joins the logarithms of partial sums, all in f32: each part has a column of `columns` [T, parts].

namespace braid::kernels {

/// Puts x [T] into one column, and zeros into the others.
void place_column(const View& x, int64_t column, const View& columns);
void take_column(const View& columns, int64_t column, const View& x);

/// y [T] is the logarithm of each row's summed exponentials.
void log_sum_forward(const View& columns, const View& y);
void log_sum_backward(const View& columns, const View& y, const View& dy, const View& d_columns);

}  // namespace braid::kernels
