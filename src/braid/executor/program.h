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
  graph::Storage storage{};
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

/// Bytes of the arena, and what lies in them: a workspace, or values that are written one over
/// another.
struct Tenancy {
  std::vector<std::string> names;
  Range bytes;
  Range lifetime;  ///< In instructions, through all the segments in order.
  bool is_workspace = false;
  bool is_communicated = false;
};

struct Instruction {
  graph::Node node;
  int64_t workspace_offset = 0;
  /// For a compute instruction: the collective of its segment that must finish first, by index.
  std::optional<size_t> waits_for;
  std::vector<Range> leaves_dead;  ///< Bytes of the arena that nothing needs after it.
};

/// A graph, scheduled and laid out in memory. It holds no memory itself.
///
/// Compute instructions run in order on one stream, and collectives in order on another. A
/// collective starts after every compute instruction before it; a compute instruction waits only
/// for a collective whose memory it touches; a segment ends when both streams have finished it.
struct Program {
  /// The two blocks that the planner lays out.
  static constexpr size_t kArena = 0;
  static constexpr size_t kSums = 1;

  int threads = 1;
  std::vector<Block> blocks;
  std::vector<graph::Value> values;
  std::vector<Placement> placements;  ///< By value.
  std::array<std::vector<Instruction>, graph::kSegments> segments;
  std::vector<Tenancy> tenancies;
  int64_t arena_lower_bound = 0;
  int64_t forward_flops = 0;  ///< For the largest micro-batch, like the next.
  int64_t replayed_flops = 0;

  const std::vector<Instruction>& segment(graph::Segment which) const {
    return segments.at(static_cast<size_t>(which));
  }
  std::vector<kernels::View> extents(const std::vector<graph::ValueId>& ids) const;
  /// All that an executor takes from its pool.
  int64_t peak_bytes() const;
};

/// `input_tokens` is the most tokens that the host loads for one run of a schedule.
Program compile(const graph::Graph& graph, int threads, int64_t input_tokens);

}  // namespace braid::executor
