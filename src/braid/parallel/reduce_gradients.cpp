#include <deque>
#include <map>

#include "braid/ops/sums.h"
#include "braid/parallel/zero_buckets.h"

namespace braid::parallel {
namespace {

class GradientReducer {
 public:
  GradientReducer(Graph& graph, const ops::StepSums& sums) : graph_(graph), sums_(sums) {}

  /// Call before the first node that accumulates into the bucket.
  void begin_bucket(const Bucket& bucket) const {
    if (reduces_every_micro_batch(bucket)) ops::clear(bucket.gradients);
  }

  /// Call after the last node that accumulates into the bucket. ZeRO-2 and ZeRO-3 reduce-scatter
  /// after every micro-batch, ZeRO-1 only after the last, and ZeRO-0 only all-reduces.
  void start_reduction(const Bucket& bucket) {
    if (reduces_every_micro_batch(bucket)) {
      const Tensor shard = bucket.gradients.view(bucket.owned.begin, {{bucket.owned.size()}});
      ops::reduce_scatter_v(bucket.gradients, shard, bucket.shard_group, bucket.shard_cut);
      in_flight_.push_back({&bucket, shard, graph_.segment, graph_.scope});
      return;
    }
    if (bucket.shard_group.size > 1) {
      ops::reduce_scatter_v(bucket.gradients, bucket.owned_gradients, bucket.shard_group,
                            bucket.shard_cut);
      graph_.nodes.back().last_micro_batch_only = true;
    }
    all_reduce_replicas(bucket);
  }

  /// Waits for the reduce-scatters that started at `sublayer` or later, or in another segment than
  /// the graph's, and adds their results to the owned gradients. That frees their buckets' memory.
  void finish_reductions(int sublayer) {
    const Segment segment = graph_.segment;
    const int chunk = graph_.scope.chunk;
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
      const InFlight& first = in_flight_.front();
      if (first.segment == segment && first.scope.chunk == chunk && first.scope.sublayer < sublayer)
        break;
      graph_.segment = first.segment;
      graph_.scope.chunk = first.scope.chunk;
      sums_.accumulate(first.bucket->owned_gradients, first.shard);
      all_reduce_replicas(*first.bucket);
    }
    graph_.segment = segment;
    graph_.scope.chunk = chunk;
  }

 private:
  struct InFlight {
    const Bucket* bucket;
    Tensor shard;
    Segment segment;
    graph::Scope scope;
  };

  bool reduces_every_micro_batch(const Bucket& bucket) const {
    return graph_.values[bucket.gradients.id()].storage == Storage::Arena;
  }

  void all_reduce_replicas(const Bucket& bucket) const {
    if (bucket.replica_group.size == 1) return;
    ops::all_reduce(bucket.owned_gradients, bucket.owned_gradients, bucket.replica_group);
    graph_.nodes.back().last_micro_batch_only = true;
    // Tied embeddings are reduced with the totals. Otherwise the last stage would wait here for the
    // first stage's last backward pass, which needs the last stage's to end.
    if (bucket.replica_group.id == static_cast<size_t>(GroupKind::Embedding))
      graph_.nodes.back().segment = Segment::Totals;
  }

  Graph& graph_;
  const ops::StepSums& sums_;
  std::deque<InFlight> in_flight_;
};

}  // namespace

void reduce_gradients(Graph& graph, const std::vector<Bucket>& buckets, const ops::StepSums& sums) {
  std::map<ValueId, const Bucket*> by_root;
  for (const Bucket& bucket : buckets) {
    if (bucket.gradients) by_root[bucket.gradients.id()] = &bucket;
  }
  std::vector<std::vector<const Bucket*>> written(graph.nodes.size());
  std::map<const Bucket*, int> terms, left;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId id : graph.nodes[index].outputs) {
      const auto found = id == kAbsent ? by_root.end() : by_root.find(graph.root_of(id).first);
      if (found == by_root.end()) continue;
      written[index].push_back(found->second);
      left[found->second] = ++terms[found->second];
    }
  }

  GradientReducer reducer(graph, sums);
  graph.rebuild([&](Node node, size_t index) {
    // A reduce-scatter overlaps with one whole sublayer's backward pass.
    if (!written[index].empty()) reducer.finish_reductions(node.scope.sublayer + 2);
    for (const Bucket* bucket : written[index]) {
      if (std::exchange(terms[bucket], 0) > 0) reducer.begin_bucket(*bucket);
    }
    graph.nodes.push_back(std::move(node));
    for (const Bucket* bucket : written[index]) {
      if (--left[bucket] == 0) reducer.start_reduction(*bucket);
    }
  });
  reducer.finish_reductions(0);
}

}  // namespace braid::parallel
