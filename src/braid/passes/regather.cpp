#include <map>

#include "braid/passes/passes.h"
#include "braid/passes/uses.h"

namespace braid::passes {
namespace {

/// For each backward node, the first heavy node of the sublayer before its own in its segment, if
/// there is one. An all-gather that starts there queues behind the one that that sublayer waits
/// for.
std::vector<std::optional<size_t>> find_prefetch_points(const Graph& graph) {
  std::map<std::pair<Segment, int>, std::vector<size_t>> starts;  // By segment and chunk.
  std::vector<std::optional<size_t>> points(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!is_backward(node.segment)) continue;
    std::vector<size_t>& own = starts[{node.segment, node.scope.chunk}];
    const auto has_begun = [&] {
      return !own.empty() && graph.nodes[own.back()].scope.sublayer == node.scope.sublayer;
    };
    const graph::OpKind kind = node.op->kind();
    if (kind != graph::OpKind::Other && kind != graph::OpKind::Mhc && !has_begun())
      own.push_back(index);
    const size_t back = has_begun() ? 2 : 1;
    if (own.size() >= back) points[index] = own[own.size() - back];
  }
  return points;
}

}  // namespace

void regather(Graph& graph, const std::set<size_t>& groups) {
  const std::vector<Uses> uses = find_uses(graph);
  const std::vector<std::optional<size_t>> points = find_prefetch_points(graph);
  std::multimap<size_t, Node> repeated;  // By the node that they precede.
  for (const Node& gather : graph.nodes) {
    if (gather.segment != Segment::Forward ||
        gather.op->collective() != graph::CollectiveKind::AllGather ||
        !groups.contains(gather.op->process_group()->id))
      continue;
    const ValueId whole = gather.outputs[0];
    std::map<Segment, ValueId> copies;
    for (const size_t index : uses[whole].readers) {
      Node& reader = graph.nodes[index];
      const auto [copy, is_first] = copies.try_emplace(reader.segment, whole);
      if (const std::optional<size_t> point = points[index]; is_first && point) {
        const graph::Tensor saved(graph, whole);
        copy->second = saved.with_rows("replayed/", saved.dim(0)).id();
        Node& again = repeated.emplace(*point, gather)->second;
        again.segment = reader.segment;
        again.outputs = {copy->second};
      }
      std::ranges::replace(reader.inputs, whole, copy->second);
    }
  }
  graph.rebuild([&](Node node, size_t index) {
    const auto [first, end] = repeated.equal_range(index);
    for (auto entry = first; entry != end; ++entry) graph.nodes.push_back(entry->second);
    graph.nodes.push_back(std::move(node));
  });
}

}  // namespace braid::passes
