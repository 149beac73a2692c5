#include <algorithm>

#include "braid/passes/passes.h"
#include "braid/passes/uses.h"

namespace braid::passes {

// Cheaper nodes stay: they would free little time, and keep large operands alive.
void defer_weight_gradients(Graph& graph) {
  const auto sums_over_tokens = [&](const Node& node) {
    return node.segment == Segment::Backward && node.op->kind() == graph::OpKind::Matmul &&
           node.outputs.size() == 1 && !graph.values[node.outputs[0]].has_rows(Axis::Token) &&
           !graph.values[node.outputs[0]].has_rows(Axis::SequenceParallelToken);
  };
  std::set<ValueId> late;
  for (Node& node : graph.nodes) {
    const auto is_late = [&](ValueId id) { return late.contains(id); };
    if (!sums_over_tokens(node) && std::ranges::none_of(node.inputs, is_late)) continue;
    node.segment = Segment::WeightGradient;
    for (const ValueId id : node.outputs) {
      if (id != kAbsent) late.insert(id);
    }
  }
  std::stable_partition(graph.nodes.begin(), graph.nodes.end(),
                        [](const Node& node) { return node.segment != Segment::WeightGradient; });
}

}  // namespace braid::passes
