#include "braid/compiler/update.h"

#include <map>

#include "braid/ops/sums.h"

namespace braid::compiler {
namespace {

using graph::Tensor;
using ops::StepSums;
using parallel::Bucket;

void gather_updated_weights(const Bucket& bucket) {
  if (bucket.weights && bucket.shard_group.size > 1)
    ops::all_gather_v(bucket.owned_weights, bucket.weights, bucket.shard_group, bucket.shard_cut);
}

/// These weights are f32, and AdamW leaves them alone: they have no gradient, and do not decay.
void add_steps(const Bucket& bucket, const std::map<graph::ValueId, Tensor>& steps) {
  for (const Bucket::Member& member : bucket.members) {
    const Range own = intersect(member.elements, bucket.owned);
    if (!steps.contains(member.weight.id()) || own.empty()) continue;
    ops::accumulate(
        bucket.master.view(own.begin - bucket.owned.begin, {{own.size()}}),
        steps.at(member.weight.id()).view(own.begin - member.elements.begin, {{own.size()}}));
  }
}

}  // namespace

std::vector<optim::AdamWState> add_update(graph::Graph& graph, const std::vector<Bucket>& buckets,
                                          const StepSums& sums,
                                          const kernels::AdamWOptions& options,
                                          graph::ProcessGroup world,
                                          const std::map<graph::ValueId, Tensor>& steps) {
  graph.segment = graph::Segment::Update;
  for (const Bucket& bucket : buckets) {
    sums.add_to_total(StepSums::kSquaredNorm,
                      sums.read(bucket.primary_shard(bucket.owned_gradients)));
  }
  sums.finish_totals(world);
  const Tensor squared_norm = sums.totals().view(StepSums::kSquaredNorm, {{1}});

  std::vector<optim::AdamWState> states;
  for (const Bucket& bucket : buckets) {
    kernels::AdamWOptions own = options;
    if (!optim::decays(bucket.members.front().weight.shape())) own.weight_decay = 0;
    states.push_back(optim::adamw(bucket.master, bucket.bf16_weights(),
                                  sums.read(bucket.owned_gradients), squared_norm, own));
    add_steps(bucket, steps);
    gather_updated_weights(bucket);
  }
  return states;
}

void add_parameter_sync(graph::Graph& graph, const std::vector<Bucket>& buckets,
                        const std::vector<optim::AdamWState>& states) {
  graph.segment = graph::Segment::SyncParameters;
  for (size_t i = 0; i < buckets.size(); ++i) {
    const Bucket& bucket = buckets[i];
    graph::Tensors tensors{bucket.master};
    tensors.insert(tensors.end(), states[i].begin(), states[i].end());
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
                                                  const std::vector<Bucket>& buckets,
                                                  const std::vector<optim::AdamWState>& states,
                                                  const parallel::TensorSplit& tensor_split) {
  std::vector<OwnedParameter> all;
  std::map<graph::ValueId, size_t> places;
  for (const model::Parameter& parameter : parameters.all()) {
    places[parameter.tensor.id()] = all.size();
    all.push_back({parameter.name, parameter.shape, parameter.initial, parameter.is_mixing});
  }
  for (size_t i = 0; i < buckets.size(); ++i) {
    const Bucket& bucket = buckets[i];
    for (const Bucket::Member& member : bucket.members) {
      OwnedParameter& owned = all[places.at(member.weight.id())];
      const Box part = tensor_split.shard_of(owned.shape);
      const Range own = intersect(member.elements, bucket.primary.shifted(bucket.owned.begin));
      for (const Box& box : boxes_of(own.shifted(-member.elements.begin), part.columns.size())) {
        owned.boxes.push_back(
            {box.rows.shifted(part.rows.begin), box.columns.shifted(part.columns.begin)});
      }
      if (bucket.weights) owned.held_bytes = part.size() * size_of(bucket.weights.dtype());
      owned.first = own.begin - bucket.owned.begin;
      owned.values["params"] = bucket.master.id();
      for (size_t j = 0; j < states[i].size(); ++j)
        owned.values[fmt::format("optim/{}", optim::kStateNames.at(j))] = states[i][j].id();
    }
  }
  return all;
}

}  // namespace braid::compiler
