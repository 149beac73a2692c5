#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "braid/base/error.h"
#include "braid/graph/graph.h"
#include "braid/kernels/table.h"
#include "braid/kernels/target.h"

namespace braid::comm {
class Collectives;
}

namespace braid::graph {

/// What varies between replays of a segment.
struct Arguments {
  Range tokens;                      ///< The micro-batch's rows of the step's inputs.
  Range sequence_parallel_tokens{};  ///< Which of those rows Axis::SequenceParallelToken has.
  int64_t sequence_tokens = 0;       ///< The rows along Axis::SequenceToken: whole sequences.
  bool is_last = true;               ///< Whether this is the step's last micro-batch.
  bool is_training = false;          ///< Whether a backward pass will follow.
  float loss_weight = 0;             ///< One over the counted targets of the global batch.
  double learning_rate = 0;
  int64_t step = 0;
};

/// A process group, as a graph knows it. The executor finds the group's communicator by `id`.
struct ProcessGroup {
  size_t id = 0;
  int rank = 0;
  int size = 1;
};

using Views = std::span<const kernels::View>;

/// What an op gets for one run of a node, from within its stream's `launch`.
struct Launch {
  const kernels::Kernels& kernels;
  Views in;
  Views out;
  const std::vector<bool>& accumulates;
  Address workspace;
  const Arguments& arguments;
  const ShardOffsets& part;
  comm::Collectives* collectives;  ///< The collectives of the op's process group, or null.

  kernels::Write write(size_t output) const { return kernels::Write{accumulates[output]}; }
};

/// The input of a gradient rule (a vector-Jacobian product): a forward node's operands, and the
/// gradient of each output that has one.
struct VjpContext {
  Tensors in;
  Tensors out;
  Tensors d_out;
};

/// An output that may lie in an input's memory.
struct InPlace {
  size_t output;
  size_t input;
};

/// The part of a model that an op's time counts for in the metrics.
enum class OpKind : uint8_t { Other, Matmul, Attention, Mhc, Loss };

/// The collectives that passes and the plan must tell from the rest.
enum class CollectiveKind : uint8_t { Other, AllGather, AllToAll };

/// What a node does. An op holds its attributes and no shapes, so a pass may resize its operands.
/// Views given to the planning methods have their largest size, and no address.
class Op {
 public:
  virtual ~Op() = default;
  virtual std::string_view name() const = 0;
  virtual OpKind kind() const { return OpKind::Other; }
  virtual void run(const Launch& launch) const = 0;

  /// Adds nodes that compute the gradient of each input, absent where there is none.
  virtual Tensors gradient(const VjpContext& /*node*/) const {
    throw Error("{}: this op has no gradient", name());
  }

  virtual int64_t workspace_bytes(Views /*in*/, Views /*out*/,
                                  const kernels::Target& /*target*/) const {
    return 0;
  }
  /// The FLOPs of a forward op's matmuls. Other arithmetic is not counted.
  virtual int64_t flops(Views /*in*/) const { return 0; }
  /// The arithmetic of any op, as the FLOPs of a matmul that would take as long.
  virtual int64_t work(Views in, Views /*out*/) const { return flops(in); }

  /// The process group on whose stream a collective runs; null for a compute op.
  virtual const ProcessGroup* process_group() const { return nullptr; }
  bool communicates() const { return process_group() != nullptr; }
  virtual CollectiveKind collective() const { return CollectiveKind::Other; }
  /// The process group of a compute op that also communicates, as often as its data demand. The op
  /// launches that group's collectives itself, and waits for them.
  virtual const ProcessGroup* driven_group() const { return nullptr; }
  virtual int64_t sent_bytes(Views /*in*/, Views /*out*/) const { return 0; }

  /// Whether a micro-batch's op launches other work from one run to the next on the same operands,
  /// because the host reads counts, or the step's arguments. It is neither captured nor tuned.
  virtual bool is_dynamic() const { return false; }

  /// Whether a token's result depends on this input's rows for the other tokens of its sequence.
  virtual bool reads_whole_sequences(size_t /*input*/) const { return false; }
  /// Whether the op's one output adds up the tokens of each sequence, so that the ranks that share
  /// a sequence must all-reduce it.
  virtual bool sums_sequences() const { return false; }
  /// Whether the ranks' partial results for this output combine by logsumexp, and not by a sum.
  virtual bool gives_logsumexp(size_t /*output*/) const { return false; }

  /// Whether the op rounds a weight at this input to the dtype of its activations anyway.
  virtual bool rounds_weight(size_t /*input*/) const { return false; }

  /// Whether `run` obeys `Launch::write` for this output.
  virtual bool can_accumulate(size_t /*output*/) const { return false; }
  /// Whether this output of a backward op may be absent, which saves its work.
  virtual bool can_omit(size_t /*output*/) const { return false; }
  virtual std::vector<InPlace> in_place() const { return {}; }
};

/// Fills its outputs with zeros.
struct Clear final : Op {
  std::string_view name() const override { return "clear"; }
  void run(const Launch& launch) const override {
    for (const kernels::View& output : launch.out) launch.kernels.fill(output, 0);
  }
};

/// The node's op if it is a `Kind`, else null.
template <class Kind>
const Kind* op_as(const Node& node) {
  return dynamic_cast<const Kind*>(node.op.get());
}

}  // namespace braid::graph
