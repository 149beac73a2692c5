#include "braid/passes/uses.h"

#include <map>
#include <set>

#include "braid/ops/fused.h"

namespace braid::passes {

std::vector<Uses> find_uses(const Graph& graph) {
  std::vector<Uses> uses(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) uses[id].readers.push_back(index);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kAbsent) continue;
      uses[node.outputs[i]].writer = index;
      uses[node.outputs[i]].output = i;
    }
  }
  return uses;
}

void erase_empty_nodes(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

namespace {

class Replayer {
 public:
  Replayer(Graph& graph, const std::vector<Uses>& uses, const std::vector<bool>& dropped,
           bool per_kernel)
      : graph_(graph),
        originals_(graph.nodes),
        uses_(uses),
        dropped_(dropped),
        per_kernel_(per_kernel) {}

  void visit(Node node, size_t index) {
    if (per_kernel_ && op_as<ops::Primitive>(node) == nullptr) copies_.clear();
    if (is_backward(node.segment)) {
      if (!per_kernel_) replay_collectives(index);
      redirect_inputs(node);
    }
    graph_.nodes.push_back(std::move(node));
  }

 private:
  bool is_missing(ValueId id) const {
    return id != kAbsent && dropped_[id] && !copies_.contains(id);
  }

  void redirect_inputs(Node& node) {
    for (ValueId& input : node.inputs) {
      if (is_missing(input)) replay(uses_[input].writer.value());
      if (input != kAbsent && dropped_[input]) input = copies_.at(input);
    }
  }

  void replay(size_t index) {
    Node copy = originals_[index];
    redirect_inputs(copy);
    copy.segment = graph_.segment;
    if (per_kernel_) copy.scope = graph_.scope;  // Only nodes of one sublayer are fused.
    for (ValueId& output : copy.outputs) {
      if (output == kAbsent) continue;
      const graph::Value value = graph_.values[output];
      const ValueId fresh = graph_.add({"replayed/" + value.name, value.dtype, value.shape}).id();
      copies_[std::exchange(output, fresh)] = fresh;
    }
    graph_.nodes.push_back(std::move(copy));
  }

  /// Ranks whose shapes differ may fuse a run of primitives differently, and so ask for its
  /// operands in other orders. The collectives that a node, or a whole run, needs come first, in
  /// the forward order.
  void replay_collectives(size_t first) {
    const auto is_fused = [&](size_t index) {
      return index < originals_.size() && is_backward(originals_[index].segment) &&
             op_as<ops::Fused>(originals_[index]) != nullptr;
    };
    std::set<size_t> needed;
    find_needed(originals_[first], needed);
    for (size_t index = first; is_fused(index) && is_fused(index + 1); ++index)
      find_needed(originals_[index + 1], needed);
    for (const size_t index : needed) {
      const graph::Op& op = *originals_[index].op;
      if (op.communicates() || op.driven_group() != nullptr) replay(index);
    }
  }

  void find_needed(const Node& node, std::set<size_t>& needed) const {
    for (const ValueId input : node.inputs) {
      if (!is_missing(input)) continue;
      const size_t writer = uses_[input].writer.value();
      if (needed.insert(writer).second) find_needed(originals_[writer], needed);
    }
  }

  Graph& graph_;
  std::vector<Node> originals_;
  const std::vector<Uses>& uses_;
  const std::vector<bool>& dropped_;
  bool per_kernel_;
  std::map<ValueId, ValueId> copies_;  // By dropped value.
};

}  // namespace

void insert_recomputation(Graph& graph, const std::vector<Uses>& uses,
                          const std::vector<bool>& dropped, Recomputed how_often) {
  Replayer replayer(graph, uses, dropped, how_often == Recomputed::PerKernel);
  graph.rebuild(std::bind_front(&Replayer::visit, &replayer));
}

}  // namespace braid::passes
