#include "braid/executor/program.h"

#include <algorithm>
#include <map>

#include "braid/device/pool.h"

namespace braid::executor {
namespace {

using graph::Graph;
using graph::kAbsent;
using graph::Node;
using graph::Storage;
using graph::ValueId;

/// Sets each instruction's `waits_for` to the earlier collectives whose memory it conflicts with.
void find_waits(const Graph& graph, std::vector<Instruction>& segment) {
  struct Access {
    size_t collective;
    Range bytes;
    bool writes;
  };
  std::map<ValueId, std::vector<Access>> accesses;  // By root.
  std::map<size_t, size_t> unfinished;  // By stream: the first collective not yet awaited.
  for (size_t i = 0; i < segment.size(); ++i) {
    const Node& node = segment[i].node;
    std::map<size_t, size_t> latest;  // By stream.
    for (const bool writes : {false, true}) {
      for (const ValueId id : writes ? node.outputs : node.inputs) {
        if (id == kAbsent) continue;
        const auto [root, offset] = graph.root_of(id);
        const Range bytes{offset, offset + graph.values[id].bytes()};
        for (const Access& other : accesses[root]) {
          const size_t stream = stream_of(segment[other.collective].node);
          // An empty shard waits as a full one would, so that all ranks' plans agree.
          const bool touches =
              bytes.empty() || other.bytes.empty() || !intersect(bytes, other.bytes).empty();
          if (touches && (writes || other.writes) && stream != stream_of(node) &&
              other.collective >= unfinished[stream]) {
            latest[stream] = std::max(latest[stream], other.collective);
          }
        }
        if (node.op->communicates()) accesses[root].push_back({i, bytes, writes});
      }
    }
    for (const auto& [stream, collective] : latest) {
      segment[i].waits_for.push_back(collective);
      if (!node.op->communicates()) unfinished[stream] = collective + 1;
    }
  }
}

}  // namespace

kernels::View Placement::view(const graph::Arguments& arguments, Address address) const {
  kernels::View view = extent;
  view.address = address;
  if (is_input) {
    return view.slice(rows == Axis::SequenceParallelToken
                          ? arguments.sequence_parallel_tokens.shifted(arguments.tokens.begin)
                          : arguments.tokens);
  }
  if (rows == Axis::Token) view.rows = arguments.tokens.size();
  if (rows == Axis::SequenceParallelToken) view.rows = arguments.sequence_parallel_tokens.size();
  if (rows == Axis::SequenceToken) view.rows = arguments.sequence_tokens;
  return view;
}

size_t Program::index_of(graph::Segment which, int chunk) const {
  constexpr auto kPerChunk = static_cast<size_t>(graph::Segment::WeightGradient);
  if (which == graph::Segment::Begin) return 0;
  return static_cast<size_t>(which) + kPerChunk * (is_per_micro_batch(which) ? chunk : chunks - 1);
}

std::vector<const Node*> Program::nodes(graph::Segment which) const {
  std::vector<const Node*> all;
  for (int chunk = 0; chunk < (is_per_micro_batch(which) ? chunks : 1); ++chunk) {
    for (const Instruction& instruction : segment(which, chunk)) all.push_back(&instruction.node);
  }
  return all;
}

graph::Ring Program::ring_at(int64_t offset) const {
  for (const graph::Ring ring : {graph::kSlot, graph::kInbox, graph::kOutbox}) {
    if (rings[ring].first.contains(offset)) return ring;
  }
  return graph::kRings;
}

std::vector<kernels::View> Program::extents(
    const std::vector<ValueId>& ids, const std::optional<graph::Arguments>& arguments) const {
  std::vector<kernels::View> views(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] == kAbsent) continue;
    views[i] = arguments ? placements[ids[i]].view(*arguments) : placements[ids[i]].extent;
  }
  return views;
}

double Program::work(const Node& node, const graph::Arguments& arguments) const {
  const std::vector<kernels::View> in = extents(node.inputs, arguments);
  const std::vector<kernels::View> out = extents(node.outputs, arguments);
  int64_t bytes = 0;
  for (const kernels::View& view : in) bytes += view.bytes();
  for (const kernels::View& view : out) bytes += view.bytes();
  return static_cast<double>(node.op->work(in, out)) +
         target.flops_per_byte * static_cast<double>(bytes);
}

double Program::flops(graph::Segment which) const {
  double sum = 0;
  for (const Node* node : nodes(which))
    sum += static_cast<double>(node->op->flops(extents(node->inputs)));
  return sum;
}

int64_t Program::peak_bytes() const {
  int64_t total = 0;
  for (const Allocation& allocation : allocations)
    total += pool_bytes(allocation.bytes, target.alignment);
  return total;
}

int64_t least_peak_bytes(const Program& program) {
  int64_t bytes = program.peak_bytes();
  for (const graph::Value& value : program.values) {
    if (value.storage == Storage::Accumulator && value.base == kAbsent) bytes += value.bytes();
  }
  std::vector<bool> is_read(program.values.size());
  for (const auto segment : {graph::Segment::Backward, graph::Segment::WeightGradient}) {
    for (const Node* node : program.nodes(segment)) {
      for (const ValueId id : node->operands()) is_read[id] = true;
    }
  }
  std::vector<int64_t> saved(program.chunks);
  for (const Node* node : program.nodes(graph::Segment::Forward)) {
    for (const ValueId id : node->outputs) {
      if (id != kAbsent && is_read[id] && program.values[id].base == kAbsent &&
          program.values[id].storage == Storage::Arena)
        saved[node->scope.chunk] += program.values[id].bytes();
    }
  }
  return bytes + program.rings[graph::kSlot].count * std::ranges::max(saved);
}

Program order_streams(const Graph& graph, const kernels::Target& target, int64_t input_tokens,
                      const graph::Places& counts) {
  Program program{
      .target = target,
      .part = graph.part,
      .allocations = {{"the arena", Storage::Arena}, {"the gradients", Storage::Accumulator}},
      .values = graph.values};
  for (size_t ring = 0; ring < graph::kRings; ++ring) program.rings[ring].count = counts[ring];
  for (const graph::Value& value : graph.values) {
    Placement& placement = program.placements.emplace_back();
    placement.extent = {{}, value.dtype, rows_of(value.shape), columns_of(value.shape)};
    if (!value.shape.empty()) placement.rows = value.shape.front().axis;
    placement.is_input = value.storage == Storage::Input;
    if (value.base != kAbsent || value.storage == Storage::Arena ||
        value.storage == Storage::Accumulator)
      continue;
    kernels::View room = placement.extent;
    if (placement.is_input) room.rows = std::max(room.rows, input_tokens);
    placement.allocation = program.allocations.size();
    program.allocations.push_back({value.name, value.storage, room.bytes()});
  }
  for (const Node& node : graph.nodes)
    program.chunks = std::max(program.chunks, node.scope.chunk + 1);
  program.segments.resize(program.index_of(graph::Segment::Decode, 0) + 1);
  for (const Node& node : graph.nodes)
    program.segments[program.index_of(node.segment, node.scope.chunk)].push_back({node});
  for (std::vector<Instruction>& segment : program.segments) find_waits(graph, segment);
  return program;
}

}  // namespace braid::executor
