#pragma once

#include "braid/parallel/common.h"

namespace braid::parallel {

/// Zigzag context parallelism: the rank keeps its ContextShard of every sequence, a chunk from each
/// end, which balances causal attention. Attention's keys and values are all-gathered.
void apply_context_parallel(Graph& graph, int64_t seq_len, ProcessGroup group);

/// Completes each sum over a sequence, whose tokens the ranks of `group` share.
void all_reduce_sequence_sums(Graph& graph, ProcessGroup group);

}  // namespace braid::parallel
