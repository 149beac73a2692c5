// The primitives that change a tensor's shape.

#include "braid/ops/along_axis.h"

namespace braid::ops {
namespace {

using kernels::fused::Opcode;

// ReduceRows and ReshapeRows work across rows, so they cannot be part of a fused kernel.

struct ReduceRows final : Op {
  Opcode opcode;

  explicit ReduceRows(Opcode given) : opcode(given) {}
  std::string_view name() const override { return opcode == Opcode::Sum ? "sum_rows" : "max_rows"; }
  void run(const Launch& launch) const override {
    launch.kernels.reduce_rows(opcode, launch.in[0], launch.out[0]);
  }
  Tensors gradient(const VjpContext& node) const override {
    return {gradient_along(opcode, 0, 0, node)};
  }
};

struct ReshapeRows final : Op {
  std::string_view name() const override { return "reshape"; }
  std::vector<InPlace> in_place() const override { return {{0, 0}}; }
  void run(const Launch& launch) const override {
    launch.kernels.copy(launch.in[0], launch.out[0], kernels::Write::Overwrite);
  }
  Tensors gradient(const VjpContext& node) const override {
    return {reshape(node.d_out[0], node.in[0].shape())};
  }
};

struct Constant final : Op {
  std::vector<float> values;

  explicit Constant(std::vector<float> given) : values(std::move(given)) {}
  std::string_view name() const override { return "constant"; }
  void run(const Launch& launch) const override {
    launch.kernels.fill_values(launch.out[0], values);
  }
  Tensors gradient(const VjpContext& /*node*/) const override { return {}; }
};

void expect_axis(std::string_view op, const Shape& shape, size_t axis, bool needs_whole) {
  if (axis >= shape.size())
    throw Error("{}: {} has no axis {}", op, describe(sizes_of(shape)), axis);
  if (needs_whole && may_be_split(shape[axis]))
    throw Error("{}: a layout may split axis {}, so no rank would have all of it", op, axis);
}

Tensor along(Opcode opcode, Tensor x, size_t axis, Shape shape, int64_t offset = 0) {
  Primitive op;
  op.opcode = opcode;
  op.axis = axis;
  op.offset = offset;
  return apply(op, {x}, {x.graph().add(x.dtype(), std::move(shape))})[0];
}

Tensor reduce(Opcode opcode, Tensor x, size_t axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  if (axis > 0) return along(opcode, x, axis, shape);
  return apply(ReduceRows(opcode), {x}, {x.graph().add(x.dtype(), shape)})[0];
}

Tensor window(Tensor x, size_t axis, Dim dim, int64_t offset) {
  Shape shape = x.shape();
  shape[axis] = dim;
  return along(Opcode::Window, x, axis, shape, offset);
}

}  // namespace

Tensor broadcast(Tensor x, size_t axis, Dim dim) {
  Shape shape = x.shape();
  if (axis > shape.size() || (axis == 0 && !shape.empty() && counts_tokens(shape[0].axis)))
    throw Error("broadcast: {} can get no axis {}", describe(sizes_of(shape)), axis);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), dim);
  return along(axis == 0 ? Opcode::RepeatRow : Opcode::Repeat, x, axis, shape);
}

// Tensor parallelism adds up the ranks' partial sums only for tensors with a row for each token.
Tensor sum(Tensor x, size_t axis) {
  expect_axis("sum", x.shape(), axis, x.shape().empty() || !counts_tokens(x.dim(0).axis));
  return reduce(Opcode::Sum, x, axis);
}

Tensor max(Tensor x, size_t axis) {
  expect_axis("max", x.shape(), axis, true);
  return reduce(Opcode::Max, x, axis);
}

Tensor slice(Tensor x, size_t axis, Range kept) {
  Shape shape = x.shape();
  expect_axis("slice", shape, axis, true);
  if (kept.empty() || kept.begin < 0 || kept.end > shape[axis].size)
    throw Error("slice: {} to {} is no part of {}", kept.begin, kept.end, shape[axis].size);
  if (axis > 0) return window(x, axis, {kept.size()}, kept.begin);
  Shape one_row = shape;
  one_row.insert(one_row.begin(), {1});
  shape[0] = {kept.size()};
  return reshape(slice(reshape(x, one_row), 1, kept), shape);
}

Tensor concatenate(Tensor a, Tensor b, size_t axis) {
  for (const Tensor part : {a, b}) expect_axis("concatenate", part.shape(), axis, true);
  if (axis == 0) throw Error("concatenate: it joins no rows");
  const Dim joined{a.dim(axis).size + b.dim(axis).size};
  const Tensor first = window(a, axis, joined, 0);
  return first + window(b, axis, joined, -a.dim(axis).size);
}

Tensor reshape(Tensor x, Shape shape) {
  const Shape from = x.shape();
  const auto is_same = [](const Dim& a, const Dim& b) {
    return a.size == b.size && a.axis == b.axis;
  };
  auto [rest, new_rest] =
      std::mismatch(from.begin(), from.end(), shape.cbegin(), shape.cend(), is_same);
  if (rest == from.end() && new_rest == shape.cend()) return x;
  if (rest != from.end() && new_rest != shape.cend() && counts_heads(rest->axis) &&
      rest->axis == new_rest->axis && rest->size / rest->unit == new_rest->size / new_rest->unit)
    ++rest, ++new_rest;
  if (size_of(shape) != size_of(from) || std::any_of(rest, from.end(), may_be_split) ||
      std::any_of(new_rest, shape.cend(), may_be_split)) {
    throw Error("reshape: {} cannot become {}, or not under every layout", describe(sizes_of(from)),
                describe(sizes_of(shape)));
  }
  if (rest != from.begin()) return along(Opcode::Copy, x, 0, std::move(shape));
  return apply(ReshapeRows{}, {x}, {x.graph().add(x.dtype(), std::move(shape))})[0];
}

Tensor constant(graph::Graph& graph, Shape shape, std::vector<float> values) {
  for (size_t axis = 0; axis < shape.size(); ++axis) expect_axis("constant", shape, axis, true);
  if (size_of(shape) != std::ssize(values))
    throw Error("constant: {} numbers do not fill {}", values.size(), describe(sizes_of(shape)));
  return apply(Constant(std::move(values)), {}, {graph.add(DType::F32, std::move(shape))})[0];
}

Tensor gradient_along(Opcode opcode, size_t axis, int64_t offset, const VjpContext& node) {
  const Tensor x = node.in[0];
  const Tensor d = node.d_out[0];
  if (opcode == Opcode::Repeat || opcode == Opcode::RepeatRow) return reduce(Opcode::Sum, d, axis);
  const Dim dim = x.dim(axis);
  if (opcode == Opcode::Window) return window(d, axis, dim, -offset);
  if (opcode == Opcode::Sum) return broadcast(d, axis, dim);
  // The maximum is recomputed, since the forward one may have been rounded to bf16 when x was not.
  const Tensor wide = cast(x, DType::F32);
  const Tensor is_peak = equal(wide, broadcast(max(wide, axis), axis, dim));
  return cast(is_peak * broadcast(cast(d, DType::F32) / sum(is_peak, axis), axis, dim), x.dtype());
}

}  // namespace braid::ops
