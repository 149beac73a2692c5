#pragma once

#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "braid/graph/op.h"
#include "braid/graph/stream_order.h"

namespace braid::executor {

/// One allocation from the pool.
struct Allocation {
  std::string name;
  graph::Storage storage{};
  int64_t bytes = 0;
};

/// Where a value lies, and its largest extent.
struct Placement {
  size_t allocation = 0;
  int64_t offset_bytes = 0;  ///< For a value in a ring, its offset in the first.
  kernels::View extent;      ///< Without an address.
  Axis rows = Axis::Other;
  bool is_input = false;  ///< If set, the rows begin at the micro-batch's first token.

  /// The value's view for one micro-batch, if the value lies at `address`.
  kernels::View view(const graph::Arguments& arguments, Address address = {}) const;
};

/// Bytes of the arena while they hold a workspace, or values that overwrite one another in place.
struct LiveRange {
  std::vector<std::string> names;
  Range bytes;
  Range lifetime;  ///< In instructions, through all the segments in order.
  bool is_workspace = false;
  bool is_communicated = false;
};

inline size_t stream_of(const graph::Node& node) {
  return node.op->communicates() ? node.op->process_group()->id + 1 : graph::kComputeStream;
}

/// One entry of a schedule: a replay of a segment, with its micro-batch and its places.
struct Task {
  graph::Segment segment{};
  graph::Arguments arguments;
  graph::Places places{};
  int chunk = 0;

  /// A rank's tasks of one kind run the same instructions on the same shapes.
  using Kind = std::tuple<graph::Segment, int, int64_t, bool, bool>;
  Kind kind() const {
    return {segment, chunk, arguments.sequence_tokens, arguments.is_last, arguments.is_training};
  }
};

struct Instruction {
  graph::Node node;
  int64_t workspace_offset = 0;
  /// The collectives of its segment, on other streams, that must finish first.
  std::vector<size_t> waits_for;
  std::vector<Range> dead_after;  ///< The bytes of the arena whose live range ends here.

  bool runs_in(const Task& task) const {
    if (node.evaluation_only && task.arguments.is_training) return false;
    return !node.last_micro_batch_only || task.arguments.is_last;
  }
};

/// A graph, with its streams ordered and its memory planned. It holds no memory itself.
/// graph::StreamOrder has the rules by which its instructions run.
struct Program {
  /// The two allocations that the planner lays out.
  static constexpr size_t kArena = 0;
  static constexpr size_t kAccumulators = 1;

  kernels::Target target;
  graph::ShardOffsets part;
  std::vector<Allocation> allocations;
  std::vector<graph::Value> values;
  std::vector<Placement> placements;  ///< By value.
  int chunks = 1;
  /// Begin, then each chunk's segments for a micro-batch, then the other segments.
  std::vector<std::vector<Instruction>> segments;

  /// Places of equal size, end to end. Values are planned for the first.
  struct RingLayout {
    int64_t count = 0;
    Range first;
  };
  /// The arena begins with bytes that all micro-batches share, and ends in the rings. A stage's
  /// only slot is planned together with the shared bytes.
  std::array<RingLayout, graph::kRings> rings{{{1}}};
  std::vector<LiveRange> live_ranges;  ///< Those in the shared bytes and in the first places.
  int64_t arena_lower_bound = 0;

  size_t index_of(graph::Segment which, int chunk) const;
  const std::vector<Instruction>& segment(graph::Segment which, int chunk = 0) const {
    return segments.at(index_of(which, chunk));
  }
  const std::vector<Instruction>& segment(const Task& task) const {
    return segment(task.segment, task.chunk);
  }
  /// The segment's nodes in all chunks.
  std::vector<const graph::Node*> nodes(graph::Segment which) const;

  /// The ring that an offset of the arena lies in, or kRings for the shared bytes.
  graph::Ring ring_at(int64_t offset) const;
  /// What to add to a planned offset of the arena to reach the same value in its `places`.
  int64_t shift(int64_t offset, const graph::Places& places) const {
    const graph::Ring ring = ring_at(offset);
    return ring == graph::kRings ? 0 : places[ring] * rings[ring].first.size();
  }
  /// Views without addresses, for the micro-batch of `arguments`, or else for the largest.
  std::vector<kernels::View> extents(const std::vector<graph::ValueId>& ids,
                                     const std::optional<graph::Arguments>& arguments = {}) const;
  /// A compute node's arithmetic and memory traffic, as the FLOPs of a matmul that takes as long.
  double work(const graph::Node& node, const graph::Arguments& arguments) const;
  /// The FLOPs of the forward ops' matmuls in a segment, for the largest micro-batch.
  double flops(graph::Segment which) const;
  /// The bytes that an executor takes from its pool.
  int64_t peak_bytes() const;
};

/// Orders the streams, and gives each persistent value an allocation. The arena and the
/// accumulators are left for `plan_memory`. `input_tokens` is the most tokens of one run.
Program order_streams(const graph::Graph& graph, const kernels::Target& target,
                      int64_t input_tokens, const graph::Places& counts = {1});

/// Has the planner place the program's arena values, workspaces and accumulators, and writes the
/// validated offsets into the program.
void plan_memory(Program& program);

/// A quick lower bound on `peak_bytes` after `plan_memory`: the persistent allocations, the
/// accumulators, and the activations that the forward pass saves.
int64_t least_peak_bytes(const Program& program);

inline Program compile(const graph::Graph& graph, const kernels::Target& target,
                       int64_t input_tokens) {
  Program program = order_streams(graph, target, input_tokens);
  plan_memory(program);
  return program;
}

}  // namespace braid::executor
