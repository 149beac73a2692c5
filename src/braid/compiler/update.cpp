#include "braid/compiler/update.h"

#include "braid/ops/sums.h"
#include "braid/optim/adamw.h"

namespace braid::compiler {
namespace {

using graph::Tensor;
using optim::Method;
using parallel::Bucket;

class AdamWOptimizer final : public Optimizer {
 public:
  void add_update(const std::vector<const TrainedBucket*>& buckets,
                  const UpdateInputs& in) const override {
    for (const TrainedBucket* bucket : buckets) {
      kernels::AdamWOptions options = in.plan.config().adamw;
      options.weight_decay = bucket->group.weight_decay;
      optim::adamw(bucket->master, bucket->bf16_weights(), in.sums.read(bucket->owned_gradients),
                   bucket->state, in.squared_norm(), options, bucket->group.lr_scale);
      gather_updated_weights(*bucket);
    }
  }
};

/// Adds the given steps to weights in f32.
class Balancer final : public Optimizer {
 public:
  void add_update(const std::vector<const TrainedBucket*>& buckets,
                  const UpdateInputs& in) const override {
    if (in.steps.empty()) return;
    for (const TrainedBucket* bucket : buckets) {
      for (const Bucket::Member& member : bucket->members) {
        const Range own = intersect(member.elements, bucket->owned);
        if (own.empty()) continue;
        ops::accumulate(bucket->master.view(own.begin - bucket->owned.begin, {{own.size()}}),
                        in.steps.at(member.weight.id())
                            .view(own.begin - member.elements.begin, {{own.size()}}));
      }
      gather_updated_weights(*bucket);
    }
  }
};

/// Not for frozen weights.
const Optimizer& optimizer_for(Method method) {
  static const AdamWOptimizer adamw;
  static const Balancer balancer;
  if (method == Method::Muon) return muon_optimizer();
  if (method == Method::AdamW) return adamw;
  return balancer;
}

bool replicates_state(const TrainedBucket& bucket) {
  return bucket.state.empty() || optimizer_for(bucket.group.method).replicates_state();
}

TrainedBucket with_state(graph::Graph& graph, const Bucket& bucket, const GroupedWeights& weights) {
  const graph::ValueId first = bucket.members.back().weight.id();
  TrainedBucket trained{bucket, weights.at(first).group};
  for (const std::string& name : optim::state_names(trained.group.method)) {
    const Range shard =
        optimizer_for(trained.group.method).replicates_state() ? bucket.owned : bucket.primary;
    trained.state.push_back(
        graph.add({fmt::format("the optimizer's {} from {}", name, graph.values[first].name),
                   DType::F32,
                   {{shard.size()}},
                   graph::Storage::OptimizerState}));
  }
  return trained;
}

}  // namespace

void gather_updated_weights(const Bucket& bucket) {
  if (bucket.weights && bucket.shard_group.size > 1)
    ops::all_gather_v(bucket.owned_weights, bucket.weights, bucket.shard_group, bucket.shard_cut);
}

std::vector<TrainedBucket> add_update(graph::Graph& graph, const std::vector<Bucket>& buckets,
                                      const UpdateInputs& in) {
  graph.segment = graph::Segment::Totals;
  std::vector<TrainedBucket> trained;
  for (const Bucket& bucket : buckets) {
    trained.push_back(with_state(graph, bucket, in.weights));
    if (!bucket.gradients) continue;
    in.sums.add_to_total(ops::StepSums::kSquaredNorm,
                         in.sums.read(bucket.primary_shard(bucket.owned_gradients)));
  }
  in.sums.finish_totals(in.plan.mesh().process_group(parallel::GroupKind::World, in.rank));

  graph.segment = graph::Segment::Update;
  std::map<Method, std::vector<const TrainedBucket*>> by_method;
  for (const TrainedBucket& bucket : trained) by_method[bucket.group.method].push_back(&bucket);
  by_method.erase(Method::Frozen);
  for (const auto& [method, of_method] : by_method) optimizer_for(method).add_update(of_method, in);
  return trained;
}

void add_parameter_sync(graph::Graph& graph, const std::vector<TrainedBucket>& buckets) {
  graph.segment = graph::Segment::SyncParameters;
  for (const TrainedBucket& bucket : buckets) {
    graph::Tensors tensors{bucket.master};
    if (replicates_state(bucket))
      tensors.insert(tensors.end(), bucket.state.begin(), bucket.state.end());
    for (const Tensor owned : tensors) {
      if (bucket.replica_group.size > 1)
        ops::all_gather_v(bucket.primary_shard(owned), owned, bucket.replica_group,
                          bucket.replica_cut);
    }
    if (bucket.bf16_weights()) ops::assign(bucket.bf16_weights(), bucket.master);
    gather_updated_weights(bucket);
  }
}

std::vector<OwnedParameter> list_owned_parameters(const model::Parameters& parameters,
                                                  const std::vector<TrainedBucket>& buckets,
                                                  const UpdateInputs& in) {
  std::vector<OwnedParameter> all;
  std::map<graph::ValueId, size_t> places;
  for (const model::Parameter& parameter : parameters.all()) {
    const Method method = in.weights.at(parameter.tensor.id()).group.method;
    places[parameter.tensor.id()] = all.size();
    all.push_back({parameter.name, parameter.shape, parameter.initial, parameter.is_mixing,
                   method == Method::Frozen});
    all.back().values["params"] = graph::kAbsent;
    for (const std::string& name : optim::state_names(method))
      all.back().values["optim/" + name] = graph::kAbsent;
  }
  const parallel::TensorSplit tensor_split =
      in.plan.tensor_split(in.plan.mesh().place(in.rank).tensor);
  for (const TrainedBucket& bucket : buckets) {
    std::map<std::string, graph::ValueId> values{
        {"params", bucket.primary_shard(bucket.master).id()}};
    const std::vector<std::string> names = optim::state_names(bucket.group.method);
    for (size_t i = 0; i < names.size(); ++i) {
      const Tensor state = bucket.state[i];
      values["optim/" + names[i]] =
          (replicates_state(bucket) ? bucket.primary_shard(state) : state).id();
    }
    const Range primary = bucket.primary.shifted(bucket.owned.begin);
    for (const Bucket::Member& member : bucket.members) {
      OwnedParameter& owned = all[places.at(member.weight.id())];
      const Box part = tensor_split.shard_of(owned.shape);
      const Range own = intersect(member.elements, primary);
      for (const Box& box : boxes_of(own.shifted(-member.elements.begin), part.columns.size())) {
        owned.boxes.push_back(
            {box.rows.shifted(part.rows.begin), box.columns.shifted(part.columns.begin)});
      }
      if (bucket.weights) owned.held_bytes = part.size() * size_of(bucket.weights.dtype());
      owned.first = own.begin - primary.begin;
      owned.values = values;
    }
  }
  return all;
}

}  // namespace braid::compiler
