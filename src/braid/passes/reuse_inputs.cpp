#include <algorithm>

#include "braid/graph/op.h"
#include "braid/passes/passes.h"

namespace braid::passes {

using graph::kAbsent;
using graph::Storage;
using graph::ValueId;

void reuse_inputs(graph::Graph& graph) {
  const auto root = [&](ValueId id) { return id == kAbsent ? id : graph.root_of(id).first; };
  std::vector<size_t> last_use(graph.values.size());  // By root.
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const auto* operands : {&graph.nodes[index].inputs, &graph.nodes[index].outputs}) {
      for (const ValueId id : *operands) {
        if (id != kAbsent) last_use[root(id)] = index;
      }
    }
  }

  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const graph::Node& node = graph.nodes[index];
    for (const graph::InPlace pair : node.op->in_place()) {
      const ValueId input = node.inputs[pair.input];
      const ValueId output = node.outputs[pair.output];
      if (input == kAbsent || output == kAbsent) continue;
      const ValueId memory = root(input);
      const auto shares_memory = [&](ValueId id) { return root(id) == memory; };
      graph::Value& value = graph.values[output];
      if (graph.values[memory].storage == Storage::Arena && last_use[memory] == index &&
          std::count_if(node.inputs.begin(), node.inputs.end(), shares_memory) == 1 &&
          std::none_of(node.outputs.begin(), node.outputs.end(), shares_memory) &&
          value.storage == Storage::Arena && value.base == kAbsent &&
          value.bytes() == graph.values[input].bytes()) {
        last_use[memory] = last_use[output];
        value.base = input;
      }
    }
  }
}

}  // namespace braid::passes
