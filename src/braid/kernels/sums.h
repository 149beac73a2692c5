#pragma once

#include "braid/kernels/view.h"

namespace braid::kernels {

enum class Term : bool { Value, Square };

/// Adds the f32 elements of `x`, or their squares, to the one f64 in `total`.
void add_to_total(const View& x, Term term, const View& total);

/// to = the sum of the rows of `partials`, in order. Rows may be longer than `to`.
void sum_partials(const View& partials, const View& to);

}  // namespace braid::kernels
