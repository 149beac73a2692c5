#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "braid/base/context_shard.h"
#include "braid/base/dtype.h"
#include "braid/base/shape.h"

namespace braid::graph {

class Graph;
class Op;

/// The parts of a step, in order. A schedule replays each as often as it needs.
enum class Segment : uint8_t {
  Begin,    ///< Clears the accumulators.
  Receive,  ///< Receives a micro-batch's activations from the previous stage.
  Forward,  ///< Computes the micro-batch's loss, or the activations for the next stage.
  Send,
  ReceiveGradient,
  Backward,  ///< Accumulates the weights' gradients, and computes the previous stage's.
  SendGradient,
  WeightGradient,  ///< The weights' gradients that a zero-bubble schedule puts off.
  Totals,          ///< Sums the loss and the gradient's norm over the ranks.
  Update,          ///< The optimizer step on this rank's shard, and the all-gather of weights.
  Evaluate,        ///< Sums the loss over the ranks, after forward-only passes.
  SyncParameters,  ///< All-gathers the weights and state that ranks have initialised or loaded.
  Prefill,         ///< For generation: reads a prompt, and fills the KV cache.
  Decode,          ///< For generation: adds one token to the KV cache.
};
constexpr size_t kSegments = 14;
std::string_view name_of(Segment segment);

/// Whether the segment only sends or receives, and so leaves the compute stream free.
constexpr bool is_transfer(Segment segment) {
  return segment == Segment::Receive || segment == Segment::Send ||
         segment == Segment::ReceiveGradient || segment == Segment::SendGradient;
}

constexpr bool is_backward(Segment segment) {
  return segment == Segment::Backward || segment == Segment::WeightGradient;
}

/// Whether a step runs the segment for each micro-batch, and for each chunk of the stage.
constexpr bool is_per_micro_batch(Segment segment) {
  return segment >= Segment::Receive && segment <= Segment::WeightGradient;
}

enum class Storage : uint8_t {
  Arena,           ///< An activation. It lives from its first write to its last read.
  Parameter,       ///< A weight. It lives for the whole run.
  OptimizerState,  ///< Such as Adam's moments. It lives for the whole run.
  Accumulator,     ///< Adds up a step's gradients or loss. The Begin segment clears it.
  Input,           ///< The host writes a step's tokens; each micro-batch sees its own rows.
  Output,          ///< The caller reads it after a run, so no pass may drop it or reuse its memory.
  Snapshot,        ///< A copy of weights and state, which is saved while training goes on.
  Cache,           ///< A KV cache, which lasts from run to run. It starts with any content.
};

using ValueId = int32_t;
constexpr ValueId kAbsent = -1;

/// A tensor of the graph. A first dimension that counts tokens has its size for the largest
/// micro-batch, and shrinks to the actual one at run time.
struct Value {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  Storage storage = Storage::Arena;
  ValueId base = kAbsent;  ///< If present, this is a view of `base`, at `offset_bytes`.
  int64_t offset_bytes = 0;
  bool is_flat_buffer = false;  ///< Whether several tensors, or shards, lie in it end to end.
  /// True of a parameter unless it is frozen, and of what `trace_gradients` finds to depend on one.
  bool needs_gradient = storage == Storage::Parameter;

  bool has_rows(Axis axis) const { return !shape.empty() && shape.front().axis == axis; }
  int64_t bytes() const { return size_of(shape) * size_of(dtype); }
};

/// The value that owns `id`'s memory, and `id`'s offset in it.
std::pair<ValueId, int64_t> root_of(const std::vector<Value>& values, ValueId id);

/// Where in the model a node belongs. The head counts as a last layer, of one sublayer.
struct Scope {
  int layer = 0;
  int sublayer = 0;  ///< Counted through the whole model.
  int chunk = 0;     ///< Which of its stage's pieces of the model, in an interleaved pipeline.
};

/// One application of an op. Operands have fixed positions, and an optional one may be kAbsent.
struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<bool> accumulates;  ///< For each output: whether the node adds to what is there.
  Segment segment = Segment::Forward;
  Scope scope;
  bool last_micro_batch_only = false;  ///< Skipped for a step's other micro-batches.
  bool evaluation_only = false;  ///< Skipped in training, where a backward node does its work.

  /// The inputs and outputs that are present.
  std::vector<ValueId> operands() const;
};

/// Where a rank's shards of the vocabulary and of each sequence lie in the whole.
struct ShardOffsets {
  int64_t first_token_id = 0;
  ContextShard sequence{};
};

/// A handle on a value, for building. The default one is an absent operand.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return id_ != kAbsent; }
  ValueId id() const { return id_; }
  Graph& graph() const { return *graph_; }
  DType dtype() const;
  Shape shape() const;
  Dim dim(size_t index) const { return shape().at(index); }

  /// Sets the name by which users see the value in plans and dumps.
  Tensor named(std::string name) const;
  /// Makes the value an output of the graph.
  Tensor as_output() const;
  /// A new arena value of this dtype and shape; absent if this tensor is absent.
  Tensor like() const;
  /// A new arena value of this shape in f32, the dtype of every weight's gradient.
  Tensor like_in_f32() const;
  /// A new arena value like this one, but with `rows` as its first dimension and a prefixed name.
  Tensor with_rows(const std::string& prefix, Dim rows) const;
  /// A view of this value's memory, from element `first` on.
  Tensor view(int64_t first, Shape shape) const;

 private:
  Graph* graph_ = nullptr;
  ValueId id_ = kAbsent;
};

using Tensors = std::vector<Tensor>;

/// Values, and the nodes that write them, in program order. An arena value is written once; other
/// values are updated in place. Passes edit both lists directly.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;  // Tensors point at it.
  Graph& operator=(const Graph&) = delete;

  Tensor add(Value value);
  Tensor add(DType dtype, Shape shape) { return add({"", dtype, std::move(shape)}); }
  void add(std::shared_ptr<const Op> op, const Tensors& inputs, const Tensors& outputs);
  Tensors tensors(const std::vector<ValueId>& ids);

  /// Empties the list of nodes, and calls `visit(node, index)` for each old node. `visit` puts the
  /// node back, and any nodes that it adds get the old node's segment and scope.
  void rebuild(const std::function<void(Node, size_t)>& visit);

  std::pair<ValueId, int64_t> root_of(ValueId id) const { return graph::root_of(values, id); }

  std::vector<Value> values;
  std::vector<Node> nodes;
  ShardOffsets part;
  Segment segment = Segment::Forward;  ///< New nodes get this segment and scope.
  Scope scope;
};

}  // namespace braid::graph
