#include "braid/parallel/tensor_parallel.h"

#include <algorithm>
#include <map>

#include "braid/ops/collectives.h"
#include "braid/ops/linear.h"
#include "braid/ops/logsumexp.h"
#include "braid/parallel/context_parallel.h"

namespace braid::parallel {
namespace {

bool splits(const Dim& dim) {
  return counts_heads(dim.axis) || dim.axis == Axis::Ffn || dim.axis == Axis::Vocab;
}

Range query_heads_of(const TensorSplit& split) {
  const int64_t per_key = split.heads / split.kv_heads;
  const auto [id, rank, size] = split.group;
  if (!split.replicates_keys()) {
    const Range keys = braid::split(split.kv_heads, size, rank);
    return {keys.begin * per_key, keys.end * per_key};
  }
  int64_t key = 0;
  while (!braid::split(size, split.kv_heads, key).contains(rank)) ++key;
  const Range ranks = braid::split(size, split.kv_heads, key);
  return braid::split(per_key, ranks.size(), rank - ranks.begin).shifted(key * per_key);
}

/// Keeps the weights of keys and values whole, and has their readers take the rank's rows.
void replicate_keys(Graph& graph, const TensorSplit& split) {
  graph.rebuild([&](Node node, size_t) {
    for (ValueId& input : node.inputs) {
      if (input == kAbsent || graph.values[input].storage != Storage::Parameter ||
          !graph.values[input].has_rows(Axis::KvHead))
        continue;
      const Dim whole = graph.values[input].shape[0];
      graph.values[input].shape[0].axis = Axis::Other;
      input = ops::take_rows({graph, input}, split.part_of(whole), Axis::KvHead).id();
    }
    graph.nodes.push_back(std::move(node));
  });
}

/// Every tensor rank has all the rows of a step's inputs, so its shard of one is a view.
ValueId shard_if_input(Graph& graph, ValueId id, int ranks) {
  if (id == kAbsent || graph.values[id].storage != Storage::Input) return id;
  Shape shape = graph.values[id].shape;
  shape[0] = {ceil_div(shape[0].size, ranks), Axis::SequenceParallelToken};
  return Tensor(graph, id).view(0, shape).id();
}

}  // namespace

void apply_tensor_parallel(Graph& graph, const TensorSplit& split) {
  const ProcessGroup group = split.group;
  if (group.size == 1) return;
  const size_t unsplit_values = graph.values.size();
  if (split.replicates_keys()) replicate_keys(graph, split);
  Dim tokens;
  for (graph::Value& value : std::span(graph.values).first(unsplit_values)) {
    if (value.storage == Storage::Arena && value.has_rows(Axis::Token) && !is_split(value.shape)) {
      tokens = value.shape[0];
      value.shape[0] = {ceil_div(tokens.size, group.size), Axis::SequenceParallelToken};
    }
    for (Dim& dim : value.shape) {
      if (dim.axis == Axis::Vocab) graph.part.first_token_id = split.part_of(dim).begin;
      if (splits(dim)) dim.size = split.part_of(dim).size();
    }
  }
  const auto touches_split = [&](ValueId id) { return is_split(graph.values[id].shape); };
  const auto is_sequence_parallel = [&](ValueId id) {
    return id != kAbsent && graph.values[id].has_rows(Axis::SequenceParallelToken);
  };

  std::map<ValueId, Tensor> gathered;
  graph.rebuild([&](Node node, size_t) {
    if (std::ranges::none_of(node.operands(), touches_split)) {
      for (ValueId& input : node.inputs) input = shard_if_input(graph, input, group.size);
      return graph.nodes.push_back(std::move(node));
    }
    for (ValueId& input : node.inputs) {
      if (!is_sequence_parallel(input)) continue;
      if (!gathered.contains(input)) {
        gathered[input] = Tensor(graph, input).with_rows("gathered/", tokens);
        ops::all_gather_v({graph, input}, gathered[input], group);
      }
      input = gathered[input].id();
    }
    const std::vector<ValueId> shards = node.outputs;
    for (ValueId& output : node.outputs) {
      if (is_sequence_parallel(output))
        output = Tensor(graph, output).with_rows("partial/", tokens).id();
    }
    graph.nodes.push_back(node);
    for (size_t i = 0; i < shards.size(); ++i) {
      if (shards[i] == node.outputs[i]) continue;
      const Tensor partial(graph, node.outputs[i]);
      const Tensor shard(graph, shards[i]);
      if (node.op->gives_logsumexp(i)) {
        const Tensor columns = graph.add(DType::F32, {shard.dim(0), {group.size}});
        ops::reduce_scatter_v(ops::place_column(partial, group.rank, group.size), columns, group);
        ops::logsumexp(columns, shard);
      } else {
        ops::reduce_scatter_v(partial, shard, group);
      }
    }
  });
  all_reduce_sequence_sums(graph, group);
}

Range TensorSplit::part_of(const Dim& dim) const {
  if (counts_heads(dim.axis)) {
    Range own = query_heads_of(*this);
    if (dim.axis == Axis::KvHead) {
      const int64_t per_key = heads / kv_heads;
      own = own.empty() ? Range{} : Range{own.begin / per_key, ceil_div(own.end, per_key)};
    }
    return {own.begin * dim.unit, own.end * dim.unit};
  }
  const bool takes_unit = dim.size % unit == 0 && dim.size / unit >= group.size;
  return split(dim.size, group.size, group.rank, takes_unit ? unit : dim.unit);
}

Box TensorSplit::shard_of(const Shape& whole) const {
  Box box{{0, rows_of(whole)}, {0, columns_of(whole)}};
  if (group.size == 1 || (replicates_keys() && whole.front().axis == Axis::KvHead)) return box;
  if (splits(whole.front())) box.rows = part_of(whole.front());
  if (whole.size() == 2 && splits(whole.back())) box.columns = part_of(whole.back());
  return box;
}

bool is_split(const Shape& shape) { return std::any_of(shape.begin(), shape.end(), splits); }

}  // namespace braid::parallel
