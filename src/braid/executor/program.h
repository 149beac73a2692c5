#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "braid/graph/op.h"

namespace braid::executor {

/// One allocation from the pool.
struct Block {
  std::string name;
  int64_t bytes = 0;
};

/// Where a value lies, and its largest extent.
struct Placement {
  size_t block = 0;
  int64_t offset_bytes = 0;
  kernels::View extent;   ///< Without an address.
  bool by_token = false;  ///< It has a row for each token of the micro-batch.
  bool is_input = false;  ///< Its rows begin at the micro-batch's first token.
};

struct Instruction {
  graph::Node node;
  int64_t workspace_offset = 0;
  /// For a compute instruction: the collective of its segment that must finish first, by index.
  std::optional<size_t> waits_for;
};

/// A graph, scheduled and laid out in memory. It holds no memory itself.
///
/// Compute instructions run in order on one stream, and collectives in order on another. A
/// collective starts after every compute instruction before it; a compute instruction waits only
/// for a collective whose memory it touches; a segment ends when both streams have finished it.
struct Program {
  static constexpr size_t kArena = 0;

  int threads = 1;
  std::vector<Block> blocks;
  std::vector<Placement> placements;  ///< By value.
  std::array<std::vector<Instruction>, graph::kSegments> segments;
  int64_t forward_flops = 0;  ///< For the largest micro-batch.

  const std::vector<Instruction>& segment(graph::Segment which) const {
    return segments.at(static_cast<size_t>(which));
  }
};

/// `input_tokens` is the most tokens that the host loads for one run of a schedule.
Program compile(const graph::Graph& graph, int threads, int64_t input_tokens);

}  // namespace braid::executor
