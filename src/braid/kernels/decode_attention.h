#pragma once

#include "braid/kernels/attention.h"

// Attention for the newest token of one sequence, whose keys and values lie in a KV cache.
// q [1, heads * head_dim] and y [1, heads * value_dim] are that token's. k and v have a row for
// each token so far, and the newest comes last. The shape's `seq_len` is at least their number.

namespace braid::kernels {

/// The rows of k and v that the query sees.
inline Range visible_keys(const AttentionShape& shape, const Qkv& in) {
  return {std::max<int64_t>(in.k.rows - shape.most_keys(), 0), in.k.rows};
}

using DecodeAttentionWorkspace = int64_t(const AttentionShape& shape, const Qkv& in, int threads);
using DecodeAttention = void(const AttentionShape& shape, const Qkv& in, const View& y,
                             Address workspace);

}  // namespace braid::kernels
