#include <algorithm>
#include <map>

#include "braid/parallel/zero_buckets.h"

namespace braid::parallel {
namespace {

/// A run of nodes in one segment that read the weights of one layer, and share its all-gathers.
struct LayerUse {
  size_t first_node;
  std::pair<Segment, int> segment;  ///< With its chunk.
  std::vector<const Bucket*> buckets;
  std::map<ValueId, ValueId> gathered;  ///< Each weight's gathered copy.
};

std::pair<Segment, int> segment_of(const Node& node) { return {node.segment, node.scope.chunk}; }

std::vector<LayerUse> find_layer_uses(const Graph& graph,
                                      const std::map<ValueId, const Bucket*>& by_weight) {
  std::vector<LayerUse> uses;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId id : node.inputs) {
      if (!by_weight.contains(id)) continue;
      const Bucket* bucket = by_weight.at(id);
      if (uses.empty() || uses.back().segment != segment_of(node) ||
          uses.back().buckets.front()->layer != bucket->layer) {
        uses.push_back({index, segment_of(node)});
      }
      std::vector<const Bucket*>& buckets = uses.back().buckets;
      if (std::find(buckets.begin(), buckets.end(), bucket) == buckets.end())
        buckets.push_back(bucket);
    }
  }
  return uses;
}

void gather(Graph& graph, LayerUse& use) {
  if (!use.gathered.empty()) return;
  for (const Bucket* bucket : use.buckets) {
    const auto name = [&](Tensor tensor) { return "gathered/" + graph.values[tensor.id()].name; };
    const Tensor whole = graph.add({name(bucket->members.back().weight),
                                    bucket->owned_weights.dtype(),
                                    {{bucket->members.back().elements.end}}});
    ops::all_gather_v(bucket->owned_weights, whole, bucket->shard_group, bucket->shard_cut);
    for (const Bucket::Member& member : bucket->members) {
      use.gathered[member.weight.id()] =
          whole.view(member.elements.begin, member.weight.shape()).named(name(member.weight)).id();
    }
  }
}

}  // namespace

void gather_weights(Graph& graph, const std::vector<Bucket>& buckets) {
  std::map<ValueId, const Bucket*> by_weight;
  for (const Bucket& bucket : buckets) {
    if (bucket.weights) continue;
    for (const Bucket::Member& member : bucket.members) {
      by_weight[member.weight.id()] = &bucket;
      // No node will read the weight itself, so in the arena it takes no memory.
      graph.values[member.weight.id()].storage = Storage::Arena;
    }
  }
  std::vector<LayerUse> uses = find_layer_uses(graph, by_weight);
  size_t next = 0;
  graph.rebuild([&](Node node, size_t index) {
    if (next < uses.size() && uses[next].first_node == index) {
      gather(graph, uses[next++]);
      if (next < uses.size() && uses[next].segment == segment_of(node)) gather(graph, uses[next]);
    }
    for (ValueId& input : node.inputs) {
      if (by_weight.contains(input)) input = uses[next - 1].gathered.at(input);
    }
    graph.nodes.push_back(std::move(node));
  });
}

}  // namespace braid::parallel
