#include "braid/parallel/zero_buckets.h"

#include <map>
#include <tuple>

#include "braid/parallel/tensor_parallel.h"

namespace braid::parallel {
namespace {

/// The `layer` of an embedding table, which is as large as a layer and may be read at both ends.
constexpr int kEmbeddingLayer = -1;

/// Each weight that is read, with its layer and chunk, in reverse order of first use.
std::vector<std::tuple<Tensor, int, int>> weights_in_use(Graph& graph) {
  std::vector<std::tuple<Tensor, int, int>> weights;
  std::vector<bool> is_read(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id == kAbsent || graph.values[id].storage != Storage::Parameter || is_read[id]) continue;
      is_read[id] = true;
      const bool is_embedding = graph.values[id].shape.front().axis == Axis::Vocab;
      weights.emplace_back(Tensor(graph, id), is_embedding ? kEmbeddingLayer : node.scope.layer,
                           node.scope.chunk);
    }
  }
  for (size_t id = 0; id < is_read.size(); ++id) {
    if (!is_read[id] && graph.values[id].storage == Storage::Parameter)
      graph.values[id].storage = Storage::Arena;
  }
  return {weights.rbegin(), weights.rend()};
}

/// Gives a bucket, which has its members and process groups, its shards and its buffers.
void allocate(Bucket& bucket, int zero, const BucketRules& rules) {
  Graph& graph = bucket.members.front().weight.graph();
  const DType dtype = bucket.members.front().weight.dtype();
  const int64_t unit = rules.target.split_unit;
  const Shape whole{{bucket.members.back().elements.end}};
  std::tie(bucket.owned, bucket.primary) =
      shards_of_bucket(size_of(whole), bucket.shard_group, bucket.replica_group, rules.target);
  bucket.shard_cut = ops::cut_at_multiples(bucket.shard_group.size, unit);
  bucket.replica_cut = ops::cut_at_multiples(bucket.replica_group.size, unit);
  const Shape owned{{bucket.owned.size()}};
  const auto flat = [&](std::string_view what, DType of, const Shape& shape, Storage storage) {
    const std::string& first = graph.values[bucket.members.back().weight.id()].name;
    return graph.add({.name = fmt::format("the {} from {}", what, first),
                      .dtype = of,
                      .shape = shape,
                      .storage = storage,
                      .is_flat_buffer = true});
  };
  // From ZeRO-2 on only the owned gradients persist, and under ZeRO-3 only the owned weights.
  if (zero < 3) bucket.weights = flat("weights", dtype, whole, Storage::Parameter);
  bucket.owned_weights = zero < 3 ? bucket.weights.view(bucket.owned.begin, owned)
                                  : flat("weights", dtype, owned, Storage::Parameter);
  bucket.master = dtype == DType::F32
                      ? bucket.owned_weights
                      : flat("master weights", DType::F32, owned, Storage::Parameter);
  for (const Bucket::Member& member : bucket.members) {
    graph::Value& weight = graph.values[member.weight.id()];
    weight.base = bucket.weights.id();
    weight.offset_bytes = member.elements.begin * size_of(dtype);
  }
  if (!graph.values[bucket.members.front().weight.id()].needs_gradient) return;
  bucket.gradients = flat("gradients", rules.accumulator_dtype, whole,
                          zero < 2 ? Storage::Accumulator : Storage::Arena);
  bucket.owned_gradients =
      zero < 2 ? bucket.gradients.view(bucket.owned.begin, owned)
               : flat("gradients", rules.accumulator_dtype, owned, Storage::Accumulator);
  for (Bucket::Member& member : bucket.members) {
    const std::string name =
        (zero < 2 ? "grad/" : "partial/grad/") + graph.values[member.weight.id()].name;
    member.gradient =
        bucket.gradients.view(member.elements.begin, member.weight.shape()).named(name);
  }
}

}  // namespace

std::pair<Range, Range> shards_of_bucket(int64_t size, ProcessGroup shard_group,
                                         ProcessGroup replica_group,
                                         const kernels::Target& target) {
  const Range owned = split(size, shard_group.size, shard_group.rank, target.split_unit);
  return {owned, split(owned.size(), replica_group.size, replica_group.rank, target.split_unit)};
}

std::vector<Bucket> fill_buckets(Graph& graph, const BucketRules& rules, const DeviceMesh& mesh,
                                 int rank) {
  std::vector<Bucket> buckets;
  // Unsplit weights get their own buckets, since mHC is recomputed without its layer's matrices.
  std::map<std::tuple<int, size_t, DType, bool, bool, int, int>, size_t> open;
  std::map<size_t, int64_t> filled;
  for (const auto& [weight, layer, chunk] : weights_in_use(graph)) {
    const Shape shape = weight.shape();
    const bool is_expert = rules.expert_weights.contains(weight.id());
    const ProcessGroup shard_group =
        mesh.process_group(is_expert ? GroupKind::ExpertShard : GroupKind::Shard, rank);
    const BucketRules::Weight rule = rules.weights.at(weight.id());
    const auto kind = std::tuple(
        rule.group, shape.size(), weight.dtype(), is_split(shape), is_expert, chunk,
        (mesh.zero() == 3 && shard_group.size > 1) || layer == kEmbeddingLayer ? layer : 0);
    const auto [entry, is_new] = open.try_emplace(kind, buckets.size());
    if (is_new) {
      const GroupKind replica_group = rules.tied_weights.contains(weight.id())
                                          ? GroupKind::Embedding
                                      : is_expert       ? GroupKind::ExpertReplica
                                      : is_split(shape) ? GroupKind::Replica
                                                        : mesh.replicas_of_whole_weights();
      buckets.push_back({.layer = layer,
                         .shard_group = shard_group,
                         .replica_group = mesh.process_group(replica_group, rank)});
    }
    std::vector<Bucket::Member>& members = buckets[entry->second].members;
    const int64_t end = members.empty() ? 0 : members.back().elements.end;
    members.push_back({weight, {}, next_member(end, size_of(shape), weight.dtype(), rules.target)});
    int64_t& elements = filled[entry->second];
    elements = next_member(elements, rule.size, weight.dtype(), rules.target).end;
    if (layer == kEmbeddingLayer || elements * size_of(DType::F32) >= rules.bytes)
      open.erase(entry);
  }
  for (Bucket& bucket : buckets)
    allocate(bucket, bucket.shard_group.size > 1 ? mesh.zero() : 0, rules);
  return buckets;
}

}  // namespace braid::parallel
