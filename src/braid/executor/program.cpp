#include "braid/executor/program.h"

#include <algorithm>
#include <map>

#include "braid/memory/planner.h"

namespace braid::executor {
namespace {

using graph::Graph;
using graph::kAbsent;
using graph::Node;
using graph::Storage;
using graph::ValueId;

bool overlap(const Graph& graph, const std::vector<ValueId>& some,
             const std::vector<ValueId>& others) {
  for (const ValueId a : some) {
    for (const ValueId b : others) {
      if (a == kAbsent || b == kAbsent) continue;
      const auto [root_a, at_a] = graph.root_of(a);
      const auto [root_b, at_b] = graph.root_of(b);
      const Range bytes_a{at_a, at_a + graph.values[a].bytes()};
      const Range bytes_b{at_b, at_b + graph.values[b].bytes()};
      if (root_a == root_b && !intersect(bytes_a, bytes_b).empty()) return true;
    }
  }
  return false;
}

bool conflict(const Graph& graph, const Node& a, const Node& b) {
  return overlap(graph, a.outputs, b.inputs) || overlap(graph, a.inputs, b.outputs) ||
         overlap(graph, a.outputs, b.outputs);
}

/// Sets `waits_for`. Returns for each instruction the index of the first compute instruction that
/// is sure to start after it has ended.
std::vector<size_t> order_streams(const Graph& graph, std::vector<Instruction>& segment) {
  std::vector<size_t> done_before(segment.size(), segment.size());
  std::vector<size_t> in_flight;
  for (size_t i = 0; i < segment.size(); ++i) {
    if (segment[i].node.op->communicates()) {
      in_flight.push_back(i);
      continue;
    }
    done_before[i] = i + 1;
    const auto latest = std::find_if(in_flight.rbegin(), in_flight.rend(), [&](size_t collective) {
      return conflict(graph, segment[collective].node, segment[i].node);
    });
    if (latest == in_flight.rend()) continue;
    segment[i].waits_for = *latest;
    std::for_each(in_flight.begin(), latest.base(), [&](size_t done) { done_before[done] = i; });
    in_flight.erase(in_flight.begin(), latest.base());
  }
  return done_before;
}

std::vector<kernels::View> extents(const Program& program, const std::vector<ValueId>& ids) {
  std::vector<kernels::View> views;
  views.reserve(ids.size());
  for (const ValueId id : ids) {
    views.push_back(id == kAbsent ? kernels::View{} : program.placements[id].extent);
  }
  return views;
}

/// Gives each arena value and each workspace an offset. Time counts instructions through all the
/// segments in order: one micro-batch is in flight at a time, so what its forward pass saves for
/// its backward pass shares one plan with the scratch of both.
void plan_arena(const Graph& graph, Program& program) {
  std::vector<memory::Buffer> buffers;
  std::vector<int64_t*> offsets;
  std::map<ValueId, size_t> buffer_of;
  int64_t start = 0;
  for (std::vector<Instruction>& segment : program.segments) {
    const std::vector<size_t> done_before = order_streams(graph, segment);
    for (int64_t i = 0; i < std::ssize(segment); ++i) {
      const Node& node = segment[i].node;
      const Range running = Range{i, static_cast<int64_t>(done_before[i])}.shifted(start);
      const int64_t workspace = node.op->workspace_bytes(
          extents(program, node.inputs), extents(program, node.outputs), program.threads);
      if (workspace > 0) {
        buffers.push_back({workspace, running});
        offsets.push_back(&segment[i].workspace_offset);
      }
      for (const auto* operands : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *operands) {
          if (id == kAbsent) continue;
          const ValueId root = graph.root_of(id).first;
          if (graph.values[root].storage != Storage::Arena) continue;
          if (buffer_of.try_emplace(root, buffers.size()).second) {
            buffers.push_back({graph.values[root].bytes(), running});
            offsets.push_back(&program.placements[root].offset_bytes);
          }
          Range& lifetime = buffers[buffer_of[root]].lifetime;
          lifetime.end = std::max(lifetime.end, running.end);
        }
      }
    }
    start += std::ssize(segment);
  }
  const memory::Plan plan = memory::plan_offsets(buffers);
  for (size_t i = 0; i < buffers.size(); ++i) *offsets[i] = plan.offsets[i];
  program.blocks[Program::kArena].bytes = plan.bytes;
}

}  // namespace

Program compile(const Graph& graph, int threads, int64_t input_tokens) {
  Program program{.threads = threads, .blocks = {{"the arena"}}};
  for (const graph::Value& value : graph.values) {
    Placement& placement = program.placements.emplace_back();
    placement.extent = {{}, value.dtype, rows_of(value.shape), columns_of(value.shape)};
    placement.by_token = !value.shape.empty() && value.shape.front().axis == Axis::Token;
    placement.is_input = value.storage == Storage::Input;
    if (value.base != kAbsent || value.storage == Storage::Arena) continue;
    if (placement.is_input) placement.extent.rows = std::max(placement.extent.rows, input_tokens);
    placement.block = program.blocks.size();
    program.blocks.push_back({value.name, placement.extent.bytes()});
    placement.extent.rows = rows_of(value.shape);
  }
  for (const Node& node : graph.nodes) {
    program.segments.at(static_cast<size_t>(node.segment)).push_back({node});
    program.forward_flops += node.op->flops(extents(program, node.inputs));
  }
  plan_arena(graph, program);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const auto [root, offset] = graph.root_of(id);
    program.placements[id].block = program.placements[root].block;
    program.placements[id].offset_bytes = program.placements[root].offset_bytes + offset;
  }
  return program;
}

}  // namespace braid::executor
