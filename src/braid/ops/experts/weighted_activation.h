#pragma once

#include <array>

#include "braid/kernels/fused.h"
#include "braid/ops/common.h"

namespace braid::ops {

/// A gated MLP's f(gate) * up, written in primitives.
using Activate = std::function<Tensor(Tensor gate, Tensor up)>;

enum class Pass : bool { Forward, Backward };

/// The fused kernel between an expert's matmuls: act = f(gate) * up * weight, with each token's
/// routing weight. The backward pass also gets the three gradients.
class WeightedActivation {
 public:
  /// The weight and its gradient are [rows, 1], in f32. The rest are [rows, width].
  enum Role : uint8_t { kGate, kUp, kWeight, kDAct, kDGate, kDUp, kDWeight, kAct, kRoles };
  using Operands = std::array<kernels::View, kRoles>;

  WeightedActivation(const Activate& activate, DType dtype, int64_t width, Pass pass);

  int64_t workspace_bytes(int64_t rows, const Target& target) const {
    return target.workspaces->fused_workspace(program_, rows, target.threads);
  }
  void run(const kernels::Kernels& kernels, const Operands& operands, Address workspace) const;

 private:
  kernels::fused::Bytecode program_;
  std::vector<Role> inputs_, outputs_;
};

}  // namespace braid::ops
