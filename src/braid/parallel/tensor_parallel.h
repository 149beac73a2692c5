#pragma once

#include "braid/parallel/common.h"

// Tensor and context parallelism rewrite a forward graph from its dimensions' Axis labels alone.
// Every rank of a group gets room for the most tokens that any has, so their programs agree.

namespace braid::parallel {

/// One tensor-parallel rank's share of the heads, the MLPs' channels and the vocabulary.
struct TensorSplit {
  ProcessGroup group;
  /// Channels are cut at multiples of this, where it divides them and leaves no rank empty.
  int64_t unit = 1;
  int64_t heads = 1, kv_heads = 1;

  /// Whether ranks outnumber the KV heads, and so several share the query heads of each. They all
  /// compute that KV head, and every rank holds the weights of keys and values whole.
  bool replicates_keys() const { return group.size > kv_heads && heads > kv_heads; }

  Range part_of(const Dim& dim) const;
  /// The rank's shard of a weight whose unsharded shape is `whole`.
  Box shard_of(const Shape& whole) const;
};

/// Tensor parallelism with Megatron's sequence parallelism. An op that touches a shard works on all
/// tokens: a column-parallel linear's input is all-gathered, and a row-parallel one's partial sums
/// are reduce-scattered. Every other op works on the rank's shard of the tokens.
void apply_tensor_parallel(Graph& graph, const TensorSplit& split);

/// Whether `apply_tensor_parallel` splits a dimension of `shape`.
bool is_split(const Shape& shape);

}  // namespace braid::parallel
