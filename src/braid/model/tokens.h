#pragma once

#include "braid/graph/graph.h"

namespace braid::model {

/// A model's input: whole sequences of `seq_len`, one after another. All the tensors are i32.
struct Tokens {
  graph::Tensor ids;
  int64_t seq_len = 0;
  /// Each token's position in its document. If absent, each sequence is one document.
  graph::Tensor positions;
  /// A number for each token's sequence, below their count. If absent, there is no balance loss.
  graph::Tensor sequences;
};

}  // namespace braid::model
