#pragma once

#include <functional>

#include "braid/ops/common.h"

// The only ops that communicate. Each writes to tensors that the caller supplies, which may be
// views into the other operand.

namespace braid::ops {

using graph::ProcessGroup;

/// Gives each rank's range of the `rows` of a whole tensor, which may vary between micro-batches. A
/// null Cut splits the rows evenly.
using RowSplit = std::function<std::vector<Range>(int64_t rows)>;

/// Splits the rows as evenly as possible among `ranks`, at multiples of `unit`.
RowSplit cut_at_multiples(int ranks, int64_t unit);

/// All-gather and reduce-scatter with uneven shards. Each is the other's gradient.
void all_gather_v(Tensor part, Tensor whole, ProcessGroup group, RowSplit cut = nullptr);
void reduce_scatter_v(Tensor whole, Tensor part, ProcessGroup group, RowSplit cut = nullptr);

/// The gradient of an all-reduce is an all-reduce.
void all_reduce(Tensor x, Tensor sum, ProcessGroup group);

/// Each rank gets its range of the elements of `from`, and fills its range of `to`. It has no
/// gradient.
void all_to_all_v(Tensor from, std::vector<Range> sent, Tensor to, std::vector<Range> received,
                  ProcessGroup group);

/// A neighbouring pipeline stage. Activations and gradients have separate process groups, since the
/// peer may be sending the one while this rank sends the other.
struct PipelinePeer {
  ProcessGroup values, gradients;
  int peer = 0;
};

/// Point-to-point transfers between pipeline stages. Each is the other's gradient.
void send(const Tensors& values, const PipelinePeer& to);
void receive(const Tensors& values, const PipelinePeer& from);

}  // namespace braid::ops
