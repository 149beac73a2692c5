#pragma once

#include <map>
#include <string>

#include "braid/base/rope.h"
#include "braid/kernels/attention.h"
#include "braid/ops/common.h"

namespace braid::ops {

/// The keys and values of one sequence of up to `capacity` tokens, which a graph's Prefill and
/// Decode segments share. Prefill starts the sequence anew, and Decode adds one token to it. A
/// task's `sequence_tokens` is the sequence's length, the task's own tokens included.
///
/// The methods stand in for the functions of ops/attention.h, and add nodes to the graph's current
/// segment. What one segment stores under a name, the other finds under it.
class KvCache {
 public:
  KvCache(graph::Graph& graph, int64_t capacity) : graph_(graph), capacity_(capacity) {}

  /// The table is cached too, and filled as the sequence grows.
  Tensor rope_table(const std::string& name, const kernels::AttentionShape& shape,
                    const Rope& rope);
  /// Appends k and v to the cache, and has q attend to all that is there.
  Tensor attention(const std::string& name, Tensor q, Tensor k, Tensor v,
                   const kernels::AttentionShape& shape);

 private:
  Tensor find_or_add(const std::string& name, DType dtype, const Shape& shape);

  graph::Graph& graph_;
  int64_t capacity_;
  std::map<std::string, Tensor> tensors_;
};

/// The last token's row of x [tokens, D].
Tensor last_token(Tensor x);

}  // namespace braid::ops
