#pragma once

#include "braid/kernels/fused.h"
#include "braid/ops/common.h"

// Small ops with gradient rules, from which new ops are written without a kernel:
// passes::fuse_primitives turns each run of them into one kernel. They take f32 or bf16. The
// tensors of one op have the same shape and dtype, since nothing is broadcast or cast implicitly.

namespace braid::ops {

/// A tensor, or one number for all elements. Each op needs at least one tensor.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): so that x * 2 can be written.
  Operand(Tensor given) : tensor(given) {}
  Operand(double given) : number(static_cast<float>(given)) {}
  // NOLINTEND(google-explicit-constructor)

  Tensor tensor;
  float number = 0;
};

Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
Tensor operator/(Operand a, Operand b);
inline Tensor operator-(Tensor x) { return -1 * x; }
inline Tensor reciprocal(Tensor x) { return 1 / x; }

Tensor exp(Tensor x);
Tensor log(Tensor x);
Tensor sqrt(Tensor x);
Tensor abs(Tensor x);
Tensor sigmoid(Tensor x);
/// Where the two operands are equal, each gets half the gradient.
Tensor minimum(Operand a, Operand b);
Tensor maximum(Operand a, Operand b);

/// A comparison gives 1 where it holds, and else 0. Comparisons have no gradient.
Tensor less(Operand a, Operand b);
Tensor less_equal(Operand a, Operand b);
Tensor equal(Operand a, Operand b);
inline Tensor greater(Operand a, Operand b) { return less(b, a); }
inline Tensor greater_equal(Operand a, Operand b) { return less_equal(b, a); }
inline Tensor not_equal(Operand a, Operand b) { return 1 - equal(a, b); }
Tensor is_finite(Tensor x);

/// `a` where the condition is not 0, and else `b`.
Tensor select(Tensor condition, Operand a, Operand b);
Tensor cast(Tensor x, DType dtype);
Tensor stop_gradient(Tensor x);

// A parallel layout may split the first axis if it counts tokens, and any axis of heads, of the MLP
// or of the vocabulary. So only `broadcast` and `sum` may go along such axes, and `reshape` must
// keep them unchanged, in front. A sum along the tokens covers one rank's shard of one micro-batch.

/// Repeats x along a new axis.
Tensor broadcast(Tensor x, size_t axis, Dim dim);
/// `sum` and `max` remove the axis. Equal maxima share their gradient.
Tensor sum(Tensor x, size_t axis);
Tensor max(Tensor x, size_t axis);
Tensor slice(Tensor x, size_t axis, Range kept);
Tensor concatenate(Tensor a, Tensor b, size_t axis);
/// An axis of heads may become the heads by their width, and the reverse.
Tensor reshape(Tensor x, Shape shape);

/// A constant f32 tensor, whose values are part of the program.
Tensor constant(graph::Graph& graph, Shape shape, std::vector<float> values);

inline Tensor softmax(Tensor x, size_t axis) {
  const Tensor e = exp(x - broadcast(stop_gradient(max(x, axis)), axis, x.dim(axis)));
  return e / broadcast(sum(e, axis), axis, x.dim(axis));
}

/// The op of a primitive that works within each row. It runs only as part of a fused kernel.
struct Primitive final : Op {
  kernels::fused::Opcode opcode{};
  std::array<float, 3> numbers{};  ///< The scalar operands, where inputs are absent.
  size_t axis = 0;
  int64_t offset = 0;  ///< Where a slice (Opcode::Window) begins along `axis`.
  bool has_gradient = true;

  std::string_view name() const override { return name_of(opcode); }
  void run(const Launch& launch) const override;
  Tensors gradient(const VjpContext& node) const override;
};

}  // namespace braid::ops
