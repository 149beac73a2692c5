#pragma once

#include <memory>

#include "braid/graph/op.h"
#include "braid/kernels/workspace_allocator.h"

// Each op family has a header of functions that check shapes and add nodes, and a source file with
// the ops: their launches and their gradient rules. The arithmetic is in `kernels`.

namespace braid::ops {

using graph::CollectiveKind;
using graph::InPlace;
using graph::Launch;
using graph::Op;
using graph::OpKind;
using graph::Tensor;
using graph::Tensors;
using graph::Views;
using graph::VjpContext;
using kernels::Target;

/// An op that only runs a function: it has no gradient, no workspace and no cost model.
struct LambdaOp final : Op {
  std::string_view label;
  std::function<void(const Launch&)> body;

  LambdaOp(std::string_view name, std::function<void(const Launch&)> given)
      : label(name), body(std::move(given)) {}
  std::string_view name() const override { return label; }
  void run(const Launch& launch) const override { body(launch); }
};

/// Cuts a workspace at an alignment that suits every device.
inline kernels::WorkspaceAllocator workspace_at(Address base = {}) {
  return kernels::WorkspaceAllocator(base, 256);
}

/// Adds a node, and returns its outputs.
template <class Kind>
Tensors apply(Kind op, const Tensors& inputs, Tensors outputs) {
  for (const Tensor& output : outputs) {
    if (!output) continue;
    output.graph().add(std::make_shared<const Kind>(std::move(op)), inputs, outputs);
    break;
  }
  return outputs;
}

/// Throws unless `operand` is absent or has these sizes.
inline void expect_shape(std::string_view op, std::string_view role, const Tensor& operand,
                         const std::vector<int64_t>& sizes) {
  if (operand && sizes_of(operand.shape()) != sizes) {
    throw Error("{}: {} has shape {}, not {}", op, role, describe(sizes_of(operand.shape())),
                describe(sizes));
  }
}

}  // namespace braid::ops
