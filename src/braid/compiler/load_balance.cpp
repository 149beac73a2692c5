#include "braid/compiler/load_balance.h"

#include "braid/ops/experts/routing.h"
#include "braid/ops/sums.h"

namespace braid::compiler {

LoadBalance::LoadBalance(graph::Graph& graph, const Config& config,
                         const std::vector<model::Router>& routers, const ops::StepSums& sums)
    : graph_(graph), config_(config) {
  if (routers.empty()) return;
  const Dim experts{config.model.moe.experts};
  std::map<graph::ValueId, int64_t> rows;
  for (int64_t row = 0; row < std::ssize(routers); ++row) {
    rows[routers[row].chosen.id()] = row;
    if (routers[row].imbalance) rows[routers[row].imbalance.id()] = row;
  }
  graph.rebuild([&](const graph::Node& node, size_t) {
    graph.nodes.push_back(node);
    const auto found = node.outputs.empty() ? rows.end() : rows.find(node.outputs[0]);
    if (found == rows.end()) return;
    const auto [id, row] = *found;
    const model::Router& router = own_[row] = routers[row];
    chunks_[row] = node.scope.chunk;
    if (id != router.chosen.id())
      return sums.add_to_total(ops::StepSums::kBalanceLoss, router.imbalance);
    if (!loads_) {
      loads_ = graph.add({"the experts' loads",
                          DType::F32,
                          {{std::ssize(routers)}, experts},
                          graph::Storage::Accumulator});
    }
    ops::accumulate(loads_.view(row * experts.size, {experts}), ops::sum(router.chosen, 0));
  });
}

TensorsById LoadBalance::add_seeds() const {
  const double weight =
      config_.model.moe.balance_loss / static_cast<double>(config_.batch_tokens());
  graph_.segment = graph::Segment::Backward;
  const graph::Scope scope = graph_.scope;
  TensorsById seeds;
  for (const auto& [row, router] : own_) {
    graph_.scope.chunk = chunks_.at(row);
    if (router.imbalance && graph_.values[router.imbalance.id()].needs_gradient)
      seeds[router.imbalance.id()] = ops::full_like(router.imbalance, static_cast<float>(weight));
  }
  graph_.scope = scope;
  return seeds;
}

TensorsById LoadBalance::add_bias_steps(const parallel::DeviceMesh& mesh, int rank) const {
  using namespace ops;
  if (!loads_) return {};
  graph_.segment = graph::Segment::Totals;
  // Together, these two groups span the stage.
  for (const parallel::GroupKind kind :
       {parallel::GroupKind::Shard, mesh.replicas_of_whole_weights()}) {
    const ProcessGroup group = mesh.process_group(kind, rank);
    if (group.size > 1) all_reduce(loads_, loads_, group);
  }
  const model::MoeConfig& moe = config_.model.moe;
  if (moe.bias_rate == 0) return {};
  graph_.segment = graph::Segment::Update;
  const double mean =
      static_cast<double>(config_.batch_tokens() * moe.top_k) / static_cast<double>(moe.experts);
  const Tensor is_under = less(loads_, mean);
  const Tensor steps =
      (moe.bias_rate * (is_under - greater(loads_, mean))).named("the biases' steps").as_output();
  TensorsById by_bias;
  for (const auto& [row, router] : own_)
    by_bias[router.bias.id()] = steps.view(row * moe.experts, {{moe.experts}});
  return by_bias;
}

}  // namespace braid::compiler
