#include "braid/passes/uses.h"

namespace braid::passes {

std::vector<Uses> find_uses(const graph::Graph& graph) {
  std::vector<Uses> uses(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const graph::Node& node = graph.nodes[index];
    for (const graph::ValueId id : node.inputs) {
      if (id != graph::kAbsent) uses[id].readers.push_back(index);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == graph::kAbsent) continue;
      uses[node.outputs[i]].writer = index;
      uses[node.outputs[i]].output = i;
    }
  }
  return uses;
}

void erase_empty_nodes(graph::Graph& graph) {
  std::erase_if(graph.nodes, [](const graph::Node& node) { return node.op == nullptr; });
}

}  // namespace braid::passes
