#include "braid/graph/autodiff.h"

#include <algorithm>
#include <set>

#include "braid/graph/op.h"

namespace braid::graph {

namespace {

Segment mirrored(Segment forward) {
  if (forward == Segment::Send) return Segment::ReceiveGradient;
  return forward == Segment::Receive ? Segment::SendGradient : Segment::Backward;
}

/// Removes those of a gradient rule's nodes, from `first` on, that none of its `terms` depends on.
void prune(Graph& graph, size_t first, const Tensors& terms) {
  std::set<ValueId> needed;  // Roots.
  for (const Tensor term : terms) {
    if (term) needed.insert(graph.root_of(term.id()).first);
  }
  const auto is_needed = [&](ValueId id) {
    return id != kAbsent && needed.contains(graph.root_of(id).first);
  };
  for (size_t index = graph.nodes.size(); index-- > first;) {
    Node& node = graph.nodes[index];
    if (!is_transfer(node.segment) && std::ranges::none_of(node.outputs, is_needed)) {
      graph.nodes.erase(graph.nodes.begin() + static_cast<ptrdiff_t>(index));
      continue;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.op->can_omit(i) && !is_needed(node.outputs[i])) node.outputs[i] = kAbsent;
    }
    for (const ValueId id : node.operands()) needed.insert(graph.root_of(id).first);
  }
}

}  // namespace

void trace_gradients(Graph& graph) {
  const auto needs = [&](ValueId id) { return id != kAbsent && graph.values[id].needs_gradient; };
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, needs)) continue;
    for (const ValueId id : node.outputs) {
      if (id != kAbsent) graph.values[id].needs_gradient = true;
    }
  }
}

void differentiate(Graph& graph, std::map<ValueId, Tensor> seeds,
                   const GradientCallbacks& callbacks) {
  trace_gradients(graph);
  std::map<ValueId, Tensor> gradients = std::move(seeds);
  std::set<ValueId> named;  // An add passes one gradient to both operands.
  const auto has_gradient = [&](ValueId id) { return gradients.contains(id); };
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node node = graph.nodes[index];  // A copy: the rule appends nodes.
    if (!is_transfer(node.segment) &&
        std::none_of(node.outputs.begin(), node.outputs.end(), has_gradient))
      continue;
    graph.segment = mirrored(node.segment);
    graph.scope = node.scope;
    VjpContext context{graph.tensors(node.inputs), graph.tensors(node.outputs), {}};
    for (const ValueId output : node.outputs) {
      const Tensor d =
          context.d_out.emplace_back(has_gradient(output) ? gradients.at(output) : Tensor{});
      if (d && named.insert(d.id()).second) d.named("grad/" + graph.values[output].name);
    }
    const size_t first = graph.nodes.size();
    Tensors terms = node.op->gradient(context);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (terms.at(i) && !graph.values[node.inputs[i]].needs_gradient) terms[i] = {};
    }
    prune(graph, first, terms);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (!terms[i]) continue;
      if (graph.values[input].storage == Storage::Parameter) {
        callbacks.accumulate(context.in[i], terms[i]);
      } else {
        gradients[input] =
            has_gradient(input) ? callbacks.add(gradients[input], terms[i]) : terms[i];
      }
    }
  }
}

}  // namespace braid::graph
