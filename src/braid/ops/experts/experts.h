#pragma once

#include "braid/ops/experts/exchange.h"
#include "braid/ops/experts/weighted_activation.h"

namespace braid::ops {

/// The matrices of one gated MLP.
struct Expert {
  Tensor gate, up, down;
};

/// For each token of x [tokens, hidden], the sum over the experts of weight * down(f(gate x) * up
/// x). A row of `weights` [tokens, experts], in f32, is 0 but for at most `top_k` experts, and only
/// those compute.
Tensor routed_experts(Tensor x, Tensor weights, const std::vector<Expert>& experts, int64_t top_k,
                      const Activate& activate);

/// The op of `routed_experts`, which expert parallelism looks for. Its outputs are the result, and
/// the gate and up projections that it saves for the backward pass.
struct Experts final : Op {
  /// The experts' matrices come last.
  enum Input : uint8_t { kX, kWeights, kCounts, kMatrices };

  Activate activate;
  int64_t top_k = 0;
  double experts_per_row = 0;  ///< On average. It serves forecasts.
  /// If present, x has the rows of an exchange's first round, and kCounts says how many they are.
  std::optional<Traffic> traffic;

  std::string_view name() const override { return "experts"; }
  bool is_dynamic() const override { return true; }
  OpKind kind() const override { return OpKind::Matmul; }
  bool rounds_weight(size_t input) const override { return input >= kMatrices; }
  int64_t flops(Views in) const override;
  int64_t workspace_bytes(Views in, Views out, const Target& target) const override;
  void run(const Launch& launch) const override;
  Tensors gradient(const VjpContext& node) const override;
};

}  // namespace braid::ops
