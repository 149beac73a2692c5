#include "braid/parallel/tensor_parallel.h"

#include <algorithm>
#include <map>

#include "braid/ops/collectives.h"
#include "braid/ops/logsumexp.h"

namespace braid::parallel {
namespace {

bool splits(const Dim& dim) {
  return dim.axis == Axis::KvHead || dim.axis == Axis::Ffn || dim.axis == Axis::Vocab;
}

Range part_of(const Dim& dim, ProcessGroup group, int64_t split_unit) {
  const int64_t units = units_of(dim, group.size, split_unit);
  return split(dim.size, group.size, group.rank, dim.size / units);
}

/// Every tensor rank has all the rows of a step's inputs, so its shard of one is a view.
ValueId shard_if_input(Graph& graph, ValueId id, int ranks) {
  if (id == kAbsent || graph.values[id].storage != Storage::Input) return id;
  Shape shape = graph.values[id].shape;
  shape[0] = {ceil_div(shape[0].size, ranks), Axis::SequenceParallelToken};
  return Tensor(graph, id).view(0, shape).id();
}

}  // namespace

void apply_tensor_parallel(Graph& graph, ProcessGroup group, int64_t split_unit) {
  if (group.size == 1) return;
  Dim tokens;
  for (graph::Value& value : graph.values) {
    if (value.storage == Storage::Arena && value.has_rows(Axis::Token) && !is_split(value.shape)) {
      tokens = value.shape[0];
      value.shape[0] = {ceil_div(tokens.size, group.size), Axis::SequenceParallelToken};
    }
    for (Dim& dim : value.shape) {
      if (dim.axis == Axis::Vocab)
        graph.part.first_token_id = part_of(dim, group, split_unit).begin;
      if (splits(dim)) dim.size = part_of(dim, group, split_unit).size();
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
}

int64_t units_of(const Dim& dim, int ranks, int64_t split_unit) {
  const bool takes_unit =
      dim.axis != Axis::KvHead && dim.size % split_unit == 0 && dim.size / split_unit >= ranks;
  return dim.size / (takes_unit ? split_unit : dim.unit);
}

bool is_split(const Shape& shape) { return std::any_of(shape.begin(), shape.end(), splits); }

Box part_of(const Shape& whole, ProcessGroup group, int64_t split_unit) {
  Box box{{0, rows_of(whole)}, {0, columns_of(whole)}};
  if (splits(whole.front())) box.rows = part_of(whole.front(), group, split_unit);
  if (whole.size() == 2 && splits(whole.back()))
    box.columns = part_of(whole.back(), group, split_unit);
  return box;
}

}  // namespace braid::parallel
