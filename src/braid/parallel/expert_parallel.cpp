#include "braid/parallel/expert_parallel.h"

#include <algorithm>
#include <cmath>

#include "braid/graph/autodiff.h"
#include "braid/ops/experts/experts.h"
#include "braid/ops/experts/further_rounds.h"
#include "braid/ops/primitives.h"

namespace braid::parallel {
namespace {

using ops::Experts;

/// The chance that a token needs a rank with `own` of the experts, if it picks any at random.
double chance_of_visit(int64_t experts, int64_t own, int64_t top_k) {
  double missed = 1;
  for (int64_t i = 0; i < top_k; ++i) {
    missed *= static_cast<double>(std::max<int64_t>(experts - own - i, 0)) /
              static_cast<double>(experts - i);
  }
  return 1 - missed;
}

/// Replaces one node of experts. Every rank gets room for the most experts that any has, so that
/// their programs agree.
class ExpertLayer {
 public:
  ExpertLayer(Graph& graph, const Node& node, const ExpertSplit& split)
      : graph_(graph),
        split_(split),
        op_(dynamic_cast<const Experts&>(*node.op)),
        inputs_{node.inputs[Experts::kX], node.inputs[Experts::kWeights]},
        x_(graph, node.inputs[Experts::kX]),
        weights_(graph, node.inputs[Experts::kWeights]) {
    // Even if just one rank's experts are trained, all ranks must run the same backward pass.
    graph.values[weights_.id()].needs_gradient = graph.values[node.outputs[0]].needs_gradient;
    const int64_t experts = weights_.dim(1).size, ranks = split.group.size;
    const Range own = braid::split(experts, ranks, split.group.rank);
    const auto first = node.inputs.begin() + Experts::kMatrices;
    matrices = graph.tensors({first + 3 * own.begin, first + 3 * own.end});

    const int64_t tokens = x_.dim(0).size, most = ceil_div(experts, ranks);
    const int64_t offered = split.is_by_source ? tokens : ranks * tokens;
    const auto with_capacity = [&](double mean, int64_t limit) {
      return static_cast<int64_t>(
          std::min(std::ceil(split.capacity * mean), static_cast<double>(limit)));
    };
    const double mean_rows =
        static_cast<double>(offered) * chance_of_visit(experts, most, op_.top_k);
    const double per_expert =
        static_cast<double>(offered * op_.top_k) / static_cast<double>(experts);
    traffic_ = {split.group, tokens * std::min(op_.top_k, ranks),
                split.is_by_source ? tokens : with_capacity(mean_rows, offered), mean_rows};
    may_overflow_ = traffic_.room < offered;
    op_.experts_per_row =
        per_expert * static_cast<double>(own.size()) / static_cast<double>(traffic_.room);
    saved_shape_ = {{with_capacity(per_expert * static_cast<double>(most),
                                   offered * std::min(op_.top_k, most))},
                    graph.values[node.outputs[1]].shape.back()};
  }

  /// Adds the nodes, of which the last gives the result.
  void add() {
    const size_t first = graph_.nodes.size();
    // The copy's gradient adds up the rounds' first, which is exact: all but one are zeros.
    if (split_.is_by_source) x_ = ops::operator*(x_, 1);
    ops::Route route = ops::route_tokens(weights_, traffic_);
    Tensor y;
    for (int source = 0; source < (split_.is_by_source ? split_.group.size : 1); ++source) {
      if (split_.is_by_source) route.traffic.source = source;
      const Tensor weights = ops::dispatch(weights_, route, ops::Columns::OfDestination);
      const Tensor x = ops::dispatch(x_, route, ops::Columns::All);
      if (source == 0) dispatch_early(first);
      const Tensor term = ops::combine(run_experts(x, weights, route), route, x_);
      y = y ? ops::operator+(y, term) : term;
    }
    if (!may_overflow_) return;
    ops::operator+(
        y, ops::further_rounds(x_, weights_, matrices, route, split_.rounds_group, op_.activate));
  }

  graph::Tensors matrices;

 private:
  /// Moves the nodes from `first` on up to where their inputs are ready: before the shared experts.
  void dispatch_early(size_t first) {
    std::vector<Node>& nodes = graph_.nodes;
    auto moved = nodes.begin() + static_cast<ptrdiff_t>(first);
    // Tensor parallelism has put its all-gathers of the inputs just before the experts.
    std::vector<ValueId> needed = inputs_;
    const auto gives_needed = [&](const Node& node) {
      return std::ranges::find_first_of(node.outputs, needed) != node.outputs.end();
    };
    while (moved[-1].op->communicates() && gives_needed(moved[-1]))
      needed.push_back((--moved)->inputs[0]);
    const auto writer = std::find_if(std::make_reverse_iterator(moved), nodes.rend(), gives_needed);
    std::rotate(writer.base(), moved, nodes.end());
  }

  Tensor run_experts(Tensor x, Tensor weights, const ops::Route& route) {
    op_.traffic = route.traffic;
    graph::Tensors inputs{x, weights, route.counts};
    inputs.insert(inputs.end(), matrices.begin(), matrices.end());
    const Tensor saved = graph_.add(x.dtype(), saved_shape_);
    return ops::apply(op_, inputs, {x.like(), saved, saved.like()})[0];
  }

  Graph& graph_;
  const ExpertSplit& split_;
  Experts op_;
  std::vector<ValueId> inputs_;
  Tensor x_, weights_;
  ops::Traffic traffic_;
  bool may_overflow_ = false;
  Shape saved_shape_;
};

}  // namespace

std::set<ValueId> apply_expert_parallel(Graph& graph, const ExpertSplit& split) {
  std::set<ValueId> own;
  if (split.group.size == 1) return own;
  graph::trace_gradients(graph);
  graph.rebuild([&](Node node, size_t) {
    if (graph::op_as<Experts>(node) == nullptr) return graph.nodes.push_back(std::move(node));
    ExpertLayer layer(graph, node, split);
    layer.add();
    graph.nodes.back().outputs[0] = node.outputs[0];
    for (const Tensor matrix : layer.matrices) own.insert(matrix.id());
  });
  return own;
}

}  // namespace braid::parallel
