#pragma once

#include <cmath>

#include "braid/base/context_shard.h"
#include "braid/base/rope.h"
#include "braid/kernels/view.h"

// RoPE and causal grouped-query attention (GQA), over sequences that lie one after another.
//
// `positions` [tokens], in i32, has a row for each query: the token's position in its document. It
// is 0 where a sequence or a document starts, and rises by 1. If it is absent, each sequence is one
// document.

namespace braid::kernels {

/// Writes a row of `table` [seq_len, R], in f32, for each position: R/2 cosines, then R/2 sines,
/// all times the `amplitude`.
using RopeTable = void(const Rope& rope, const View& table);

/// Which channels of a head rotate together. Only the last R do, and the others are copied.
struct RopeLayout {
  int64_t head_dim = 0;  ///< 0 stands for R.
  /// Whether channel 2i of the R is paired with 2i + 1. Otherwise, i is paired with i + R/2.
  bool is_interleaved = false;

  int64_t head_width(int64_t rotated) const { return head_dim == 0 ? rotated : head_dim; }
};

enum class RopeDirection : bool { Forward, Backward };

struct Rotation {
  RopeDirection direction = RopeDirection::Forward;  ///< Rotating back is the gradient.
  ContextShard part{};
  RopeLayout layout{};
};

/// x, y [tokens, heads * head_dim] hold one context shard of each sequence, and y may be x. Here
/// `positions` may name any rows of the table, in any order.
using ApplyRope = void(const Rotation& rotation, const View& x, const View& table,
                       const View& positions, const View& y);

/// The query at place p of its sequence sees the keys from p - positions[row] to p.
struct AttentionShape {
  int64_t seq_len = 0;
  int64_t head_dim = 0;  ///< The width of the heads of q and k.
  ContextShard part{};
  int64_t window = 0;     ///< Unless 0, a query sees at most this many keys, its own included.
  int64_t value_dim = 0;  ///< The width of the heads of v and y. 0 stands for `head_dim`.
  float scale = 0;        ///< The factor of the scores. 0 stands for 1 / sqrt(head_dim).

  int64_t most_keys() const { return window == 0 || window > seq_len ? seq_len : window; }
  int64_t value_width() const { return value_dim == 0 ? head_dim : value_dim; }
  float score_scale() const {
    return scale == 0 ? 1 / std::sqrt(static_cast<float>(head_dim)) : scale;
  }
};

/// q [tokens, heads * head_dim] holds one context shard. k [all tokens, kv_heads * head_dim] and
/// v [all tokens, kv_heads * value_dim] hold every shard's tokens, shard after shard.
struct Qkv {
  View q, k, v;
};

/// Workspaces are linear in `seq_len`: scores exist for one block of queries and keys at a time.
/// They ignore `shape.part`.
using AttentionForwardWorkspace = int64_t(const AttentionShape& shape, const Qkv& in, int threads);
using AttentionBackwardWorkspace = int64_t(const AttentionShape& shape, const Qkv& in, int threads);

/// y is [tokens, heads * value_dim]. `logsumexp` [tokens, heads], in f32, gets the logarithm of
/// each softmax's denominator, from which the backward pass recomputes the weights.
using AttentionForward = void(const AttentionShape& shape, const Qkv& in, const View& positions,
                              const View& y, const View& logsumexp, Address workspace);

using AttentionBackward = void(const AttentionShape& shape, const Qkv& in, const View& positions,
                               const View& y, const View& logsumexp, const View& dy,
                               const Qkv& gradients, Address workspace);

}  // namespace braid::kernels
