#include <algorithm>
#include <map>
#include <set>

#include "braid/ops/loss.h"
#include "braid/passes/passes.h"
#include "braid/passes/uses.h"

namespace braid::passes {
namespace {

/// Node `first`, and the nodes other than `but` that depend on it through activations.
std::vector<size_t> dependents(const Graph& graph, const std::vector<Uses>& uses, size_t first,
                               size_t but) {
  std::set<size_t> found{first};
  for (const size_t index : found) {  // Readers come later, so the loop reaches them.
    for (const ValueId id : graph.nodes[index].outputs) {
      if (id == kAbsent || graph.values[id].storage != Storage::Arena) continue;
      for (const size_t reader : uses[id].readers) {
        if (reader != but) found.insert(reader);
      }
    }
  }
  return {found.begin(), found.end()};
}

/// Puts `both` in the place of node `backward`, followed by the rest of the forward nodes `tail`.
/// Those keep their values, which dumps name, and evaluation gets copies.
void move_to_backward(Graph& graph, const std::vector<size_t>& tail, const Node& both,
                      size_t backward) {
  std::vector<Node> moved{both};
  std::map<ValueId, ValueId> copies;
  for (const size_t index : tail) {
    Node& node = graph.nodes[index];
    if (index != tail.front()) moved.emplace_back(node).segment = Segment::Backward;
    node.evaluation_only = true;
    for (ValueId& id : node.inputs) id = copies.contains(id) ? copies.at(id) : id;
    for (ValueId& id : node.outputs) {
      if (id == kAbsent || graph.values[id].storage == Storage::Accumulator) continue;
      graph::Value copy = graph.values[id];
      copy.name = "evaluation/" + copy.name;
      id = copies[id] = graph.add(copy).id();
    }
  }
  const auto place = graph.nodes.erase(graph.nodes.begin() + static_cast<ptrdiff_t>(backward));
  graph.nodes.insert(place, moved.begin(), moved.end());
}

}  // namespace

void fuse_loss(Graph& graph) {
  const std::vector<Uses> uses = find_uses(graph);
  for (const Uses& value : uses) {
    if (!value.writer) continue;
    for (const size_t reader : value.readers) {
      const std::optional<Node> both =
          ops::joined_logit_passes(graph.nodes[*value.writer], graph.nodes[reader]);
      if (!both) continue;
      const std::vector<size_t> tail = dependents(graph, uses, *value.writer, reader);
      const auto can_move = [&](size_t index) {
        const Node& node = graph.nodes[index];
        return node.segment == Segment::Forward && !node.op->communicates();
      };
      if (std::ranges::all_of(tail, can_move)) move_to_backward(graph, tail, *both, reader);
      return;
    }
  }
}

}  // namespace braid::passes
