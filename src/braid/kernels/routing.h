#pragma once

#include <span>

#include "braid/base/range.h"
#include "braid/kernels/view.h"

// What a mixture of experts needs to take tokens to their experts and back. A list of `rows` is
// [n, 1], in i32, and has no row twice. An absent list means the first rows of the larger matrix,
// as many as the smaller has. The matrices whose rows move are each f32 or bf16.

namespace braid::kernels {

/// chosen [T, E] gets 1 for each row's k highest `scores`, and 0 for the rest. Both are f32. Of
/// equal scores the first wins, and a NaN counts as the lowest, so exactly k <= E are chosen.
using TopK = void(const View& scores, int64_t k, const View& chosen);

/// Cuts the columns of `weights` [T, E], in f32, into G groups: group g is split(E, G, g), which
/// may be empty. Row g of `lists` [G, at least T] starts with the rows, ascending, that have
/// anything but 0 in group g, and `counts` [G] gets their number. Both are i32.
using ListRouted = void(const View& weights, const View& lists, const View& counts);

/// to[i, j] = from[rows[i], columns.begin + j]. Any further rows and columns of `to` get zeros.
using GatherRows = void(const View& from, const View& rows, Range columns, const View& to);

/// to[rows[i], columns.begin + j] += from[i, j]. Any further rows and columns of `from` are unread.
using ScatterAddRows = void(const View& from, const View& rows, Range columns, const View& to);

/// Waits for the stream's earlier work, and copies i32 elements to the host.
using Download = void(const View& from, std::span<int32_t> to);

}  // namespace braid::kernels
