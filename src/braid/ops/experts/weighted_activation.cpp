#include "braid/ops/experts/weighted_activation.h"

#include <algorithm>
#include <map>
#include <set>

#include "braid/graph/autodiff.h"
#include "braid/ops/fused.h"
#include "braid/ops/sums.h"

namespace braid::ops {
namespace {

/// The nodes on which the `needed` values depend.
std::vector<graph::Node> nodes_for(const graph::Graph& graph, std::set<graph::ValueId> needed) {
  std::vector<graph::Node> nodes;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const graph::Node& node = graph.nodes[i];
    if (!needed.contains(node.outputs[0])) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    nodes.push_back(node);
  }
  return {nodes.rbegin(), nodes.rend()};
}

}  // namespace

// An expert's rows are known only at run time, so the kernel comes from a graph of its own.
WeightedActivation::WeightedActivation(const Activate& activate, DType dtype, int64_t width,
                                       Pass pass) {
  graph::Graph graph;
  std::map<graph::ValueId, Role> roles;
  const auto input = [&](Role role, DType of, Shape shape) {
    const Tensor tensor = graph.add({"", of, std::move(shape), graph::Storage::Parameter});
    roles[tensor.id()] = role;
    return tensor;
  };
  const Shape shape{{1, Axis::Token}, {width}};
  const Tensor gate = input(kGate, dtype, shape);
  const Tensor up = input(kUp, dtype, shape);
  const Tensor weight = input(kWeight, DType::F32, {shape[0]});
  const Tensor wide_gate = cast(gate, DType::F32);
  const Tensor unweighted = activate(wide_gate, cast(up, DType::F32));
  const Tensor act = cast(unweighted * broadcast(weight, 1, shape[1]), dtype);

  std::map<Role, Tensor> results{{kAct, act}};
  if (pass == Pass::Backward) {
    const auto accumulate = [&](Tensor of, Tensor term) {
      Tensor& sum = results[static_cast<Role>(roles.at(of.id()) - kGate + kDGate)];
      sum = sum ? sum + term : term;
    };
    graph::differentiate(graph, {{act.id(), input(kDAct, dtype, shape)}}, {add, accumulate});
  }
  std::set<graph::ValueId> stored;
  for (const auto& [role, result] : results) {
    roles[result.id()] = role;
    stored.insert(result.id());
  }
  const graph::Node node =
      fuse(graph, nodes_for(graph, stored), [&](graph::ValueId id) { return stored.contains(id); });
  program_ = dynamic_cast<const Fused&>(*node.op).program;
  for (const graph::ValueId id : node.inputs) inputs_.push_back(roles.at(id));
  for (const graph::ValueId id : node.outputs) outputs_.push_back(roles.at(id));
}

void WeightedActivation::run(const kernels::Kernels& kernels, const Operands& operands,
                             Address workspace) const {
  const auto views = [&](const std::vector<Role>& roles) {
    std::vector<kernels::View> chosen(roles.size());
    std::ranges::transform(roles, chosen.begin(), [&](Role role) { return operands.at(role); });
    return chosen;
  };
  kernels.run_fused(program_, views(inputs_), views(outputs_), workspace);
}

}  // namespace braid::ops
