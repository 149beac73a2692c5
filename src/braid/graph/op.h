#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "braid/base/error.h"
#include "braid/graph/graph.h"
#include "braid/kernels/view.h"

namespace braid::comm {
class Communicator;
}

namespace braid::graph {

/// What varies between replays of a segment.
struct Arguments {
  Range tokens;           ///< The micro-batch's rows of the step's inputs.
  float loss_weight = 0;  ///< One over the tokens in the global batch.
  double learning_rate = 0;
  int64_t step = 0;
};

using Views = std::span<const kernels::View>;

/// One run of a node, on its stream's thread.
struct Launch {
  Views in;
  Views out;
  const std::vector<bool>& accumulates;
  Address workspace;
  const Arguments& arguments;
  comm::Communicator& communicator;

  kernels::Write write(size_t output) const { return kernels::Write{accumulates[output]}; }
};

/// A forward node's operands, and the gradient of each output that has one.
struct Derivation {
  Tensors in;
  Tensors out;
  Tensors d_out;
};

/// An output that may lie in an input's memory.
struct InPlace {
  size_t output;
  size_t input;
};

/// What a node does. An op holds its attributes and no shapes, so a pass may resize its operands.
/// Views given to the planning methods have their largest size, and no address.
class Op {
 public:
  virtual ~Op() = default;
  virtual std::string_view name() const = 0;
  virtual void run(const Launch& launch) const = 0;

  /// Adds nodes that compute the gradient of each input, absent where there is none.
  virtual Tensors gradient(const Derivation& /*node*/) const {
    throw Error("{}: this op has no gradient", name());
  }

  virtual int64_t workspace_bytes(Views /*in*/, Views /*out*/, int /*threads*/) const { return 0; }
  /// Those of a forward op's matrix products; the rest is not counted.
  virtual int64_t flops(Views /*in*/) const { return 0; }
  /// Whether it runs on the communicator's stream.
  virtual bool communicates() const { return false; }
  /// Whether `run` obeys `Launch::write` for this output.
  virtual bool can_accumulate(size_t /*output*/) const { return false; }
  virtual std::vector<InPlace> in_place() const { return {}; }
};

/// The node's op if it is a `Kind`, else null.
template <class Kind>
const Kind* op_as(const Node& node) {
  return dynamic_cast<const Kind*>(node.op.get());
}

}  // namespace braid::graph
