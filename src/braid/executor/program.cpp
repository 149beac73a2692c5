#include "braid/executor/program.h"

#include <algorithm>
#include <map>

#include "braid/executor/layout.h"
#include "braid/kernels/elementwise.h"
#include "braid/memory/pool.h"

namespace braid::executor {
namespace {

using graph::Graph;
using graph::kAbsent;
using graph::Node;
using graph::Storage;
using graph::ValueId;

/// Its outputs are the planner's fills.
struct ClearSums final : graph::Op {
  std::string_view name() const override { return "clear"; }
  void run(const graph::Launch& launch) const override {
    for (const kernels::View& bytes : launch.out) kernels::fill(bytes, 0);
  }
};

/// Sets `waits_for`.
void order_streams(const Graph& graph, std::vector<Instruction>& segment) {
  struct Access {
    size_t collective;
    Range bytes;
    bool writes;
  };
  std::map<ValueId, std::vector<Access>> accesses;  // By root.
  std::optional<size_t> finished;
  for (size_t i = 0; i < segment.size(); ++i) {
    const Node& node = segment[i].node;
    for (const bool writes : {false, true}) {
      for (const ValueId id : writes ? node.outputs : node.inputs) {
        if (id == kAbsent) continue;
        const auto [root, offset] = graph.root_of(id);
        const Range bytes{offset, offset + graph.values[id].bytes()};
        if (node.op->communicates()) {
          accesses[root].push_back({i, bytes, writes});
          continue;
        }
        for (const Access& other : accesses[root]) {
          if (other.collective > finished && (writes || other.writes) &&
              !intersect(bytes, other.bytes).empty()) {
            segment[i].waits_for = finished = other.collective;
          }
        }
      }
    }
  }
}

}  // namespace

std::vector<kernels::View> Program::extents(const std::vector<ValueId>& ids) const {
  std::vector<kernels::View> views;
  views.reserve(ids.size());
  for (const ValueId id : ids)
    views.push_back(id == kAbsent ? kernels::View{} : placements[id].extent);
  return views;
}

int64_t Program::peak_bytes() const {
  int64_t total = 0;
  for (const Block& block : blocks) total += memory::pool_bytes(block.bytes);
  return total;
}

Program compile(const Graph& graph, int threads, int64_t input_tokens) {
  Program program{.threads = threads,
                  .blocks = {{"the arena", Storage::Arena}, {"the gradients", Storage::Sum}},
                  .values = graph.values};
  for (const graph::Value& value : graph.values) {
    Placement& placement = program.placements.emplace_back();
    placement.extent = {{}, value.dtype, rows_of(value.shape), columns_of(value.shape)};
    placement.by_token = !value.shape.empty() && value.shape.front().axis == Axis::Token;
    placement.is_input = value.storage == Storage::Input;
    if (value.base != kAbsent || value.storage == Storage::Arena || value.storage == Storage::Sum)
      continue;
    kernels::View room = placement.extent;
    if (placement.is_input) room.rows = std::max(room.rows, input_tokens);
    placement.block = program.blocks.size();
    program.blocks.push_back({value.name, value.storage, room.bytes()});
  }

  program.segments[0].push_back(
      {{.op = std::make_shared<ClearSums>(), .segment = graph::Segment::Begin}});
  for (const Node& node : graph.nodes) {
    program.segments.at(static_cast<size_t>(node.segment)).push_back({node});
    (node.segment == graph::Segment::Forward ? program.forward_flops : program.replayed_flops) +=
        node.op->flops(program.extents(node.inputs));
  }
  for (std::vector<Instruction>& segment : program.segments) order_streams(graph, segment);

  for (const Range bytes : lay_out(graph, program)) {
    program.segments[0][0].node.outputs.push_back(static_cast<ValueId>(program.values.size()));
    program.values.push_back({"all sums", DType::U8, {{bytes.size()}}, Storage::Sum});
    program.placements.push_back({Program::kSums, bytes.begin, {{}, DType::U8, bytes.size(), 1}});
  }
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const auto [root, offset] = graph.root_of(id);
    program.placements[id].block = program.placements[root].block;
    program.placements[id].offset_bytes = program.placements[root].offset_bytes + offset;
  }
  return program;
}

}  // namespace braid::executor
