#pragma once

#include "braid/ops/common.h"

namespace braid::ops {

Tensor add(Tensor a, Tensor b);

/// sum += term.
void accumulate(Tensor sum, Tensor term);

/// Writes zeros.
void clear(Tensor sum);

/// Passes look for these two.
struct Add final : Op {
  std::string_view name() const override { return "add"; }
  void run(const Launch& launch) const override;
  Tensors gradient(const Derivation& node) const override { return {node.d_out[0], node.d_out[0]}; }
  std::vector<InPlace> in_place() const override { return {{0, 0}, {0, 1}}; }
};

struct Accumulate final : Op {
  std::string_view name() const override { return "accumulate"; }
  void run(const Launch& launch) const override;
};

}  // namespace braid::ops
