#pragma once

#include "braid/base/rope.h"
#include "braid/kernels/attention.h"
#include "braid/ops/common.h"

namespace braid::ops {

/// The cosines and sines that `apply_rope` needs, for every position.
Tensor rope_table(graph::Graph& graph, const kernels::AttentionShape& shape, const Rope& rope);

/// Applies rotary position embeddings (RoPE) to x [tokens, heads * head_dim]. `positions` [tokens],
/// in i32, picks each token's row of the table. Without it, the token's place in its sequence does.
Tensor apply_rope(Tensor x, Tensor table, Tensor positions = {}, kernels::RopeLayout layout = {});

/// Causal grouped-query attention (GQA) within each sequence: consecutive heads of q share one head
/// of k and v. With equally many heads, this is multi-head attention (MHA). `positions` [tokens],
/// in i32, has each token's position in its document, and keeps a query from seeing earlier
/// documents. `shape` may add a sliding window, a scale, and a width for the heads of v and of the
/// result.
Tensor attention(Tensor q, Tensor k, Tensor v, const kernels::AttentionShape& shape,
                 Tensor positions = {});

}  // namespace braid::ops
