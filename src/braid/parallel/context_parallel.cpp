#include "braid/parallel/context_parallel.h"

#include <map>

#include "braid/ops/collectives.h"

namespace braid::parallel {

void apply_context_parallel(Graph& graph, int64_t seq_len, ProcessGroup group) {
  if (group.size == 1) return;
  graph.part.sequence = {group.rank, group.size};
  const ops::RowSplit cut = [seq_len, count = group.size](int64_t rows) {
    std::vector<Range> parts(count);
    for (int64_t i = 0, end = 0; i < count; end = parts[i++].end) {
      parts[i] = {end, end + rows / seq_len * ContextShard{i, count}.size(seq_len)};
    }
    return parts;
  };
  int64_t longest = 0;
  for (const Range part : cut(seq_len)) longest = std::max(longest, part.size());

  std::map<ValueId, Tensor> gathered;
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.op->reads_whole_sequences(i)) continue;
      const ValueId part = node.inputs[i];
      const Dim rows{rows_of(graph.values[part].shape), Axis::SequenceToken};
      if (!gathered.contains(part))
        gathered[part] = Tensor(graph, part).with_rows("gathered/", rows);
      node.inputs[i] = gathered[part].id();
    }
  }
  for (graph::Value& value : graph.values) {
    if (value.has_rows(Axis::Token)) value.shape[0].size = value.shape[0].size / seq_len * longest;
  }
  // Each all-gather starts as early as possible, so that K travels while V is computed.
  graph.rebuild([&](const Node& node, size_t) {
    graph.nodes.push_back(node);
    for (const ValueId id : node.outputs) {
      if (gathered.contains(id)) ops::all_gather_v({graph, id}, gathered[id], group, cut);
    }
  });
  all_reduce_sequence_sums(graph, group);
}

void all_reduce_sequence_sums(Graph& graph, ProcessGroup group) {
  graph.rebuild([&](const Node& node, size_t) {
    graph.nodes.push_back(node);
    if (!node.op->sums_sequences()) return;
    const Tensor total(graph, node.outputs[0]);
    const Tensor partial = total.with_rows("partial/", total.dim(0));
    graph.nodes.back().outputs[0] = partial.id();
    ops::all_reduce(partial, total, group);
  });
}

}  // namespace braid::parallel
