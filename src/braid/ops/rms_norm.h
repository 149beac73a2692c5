#pragma once

#include "braid/ops/common.h"

namespace braid::ops {

/// RMSNorm: each row of x [tokens, D] over its root mean square, times norm_weight [D]. If
/// the columns are heads, each head is normalised by itself, and the weight is as wide as a head.
/// So is each stream of x [tokens, N, D].
Tensor rms_norm(Tensor x, Tensor norm_weight, float eps);

struct RmsNorm final : Op {
  float eps;

  explicit RmsNorm(float given) : eps(given) {}
  std::string_view name() const override { return "rms_norm"; }
  void run(const Launch& launch) const override;
  Tensors gradient(const VjpContext& node) const override;
};

}  // namespace braid::ops
