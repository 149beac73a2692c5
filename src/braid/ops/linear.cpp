#include "braid/ops/linear.h"

#include <array>

namespace braid::ops {
namespace {

/// A matmul of two operands, each of which may be transposed.
struct Matmul : Op {
  std::string_view label;
  bool transpose_a, transpose_b;
  int64_t streams;  ///< How many of the matmul's rows a token's row holds.

  Matmul(std::string_view name, bool a, bool b, int64_t count)
      : label(name), transpose_a(a), transpose_b(b), streams(count) {}
  std::string_view name() const override { return label; }
  OpKind kind() const override { return OpKind::Matmul; }
  bool can_accumulate(size_t /*output*/) const override { return true; }
  int64_t work(Views in, Views out) const override {
    const auto [a, b, c] = matrices(in, out);
    return 2 * a.size() * c.columns;
  }
  int64_t workspace_bytes(Views in, Views out, const Target& target) const override {
    const auto [a, b, c] = matrices(in, out);
    return target.workspaces->matmul_workspace(a, b, c);
  }
  void run(const Launch& launch) const override {
    const auto [a, b, c] = matrices(launch.in, launch.out);
    launch.kernels.matmul({a, transpose_a}, {b, transpose_b}, c, launch.write(0), launch.workspace);
  }

  /// Only a weight's gradient transposes its first operand.
  std::array<kernels::View, 3> matrices(Views in, Views out) const {
    std::array all{in[0], in[1], out[0]};
    for (const int of_tokens : {0, transpose_a ? 1 : 2}) {
      all.at(of_tokens).rows *= streams;
      all.at(of_tokens).columns /= streams;
    }
    return all;
  }
};

struct Linear final : Matmul {
  explicit Linear(int64_t count) : Matmul("linear", false, true, count) {}
  int64_t flops(Views in) const override { return 2 * streams * in[0].rows * in[1].size(); }
  bool rounds_weight(size_t input) const override { return input == 1; }

  Tensors gradient(const VjpContext& node) const override {
    const Tensor x = node.in[0];
    const Tensor weight = node.in[1];
    const Tensor dy = node.d_out[0];
    const Tensor d_weight =
        apply(Matmul("linear_dw", true, false, streams), {dy, x}, {weight.like_in_f32()})[0];
    return {apply(Matmul("linear_dx", false, false, streams), {dy, weight}, {x.like()})[0],
            d_weight};
  }
};

struct EmbeddingBackward final : Op {
  std::string_view name() const override { return "embedding_backward"; }
  bool can_accumulate(size_t /*output*/) const override { return true; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->embedding_backward_workspace(in[1]);
  }
  void run(const Launch& launch) const override {
    launch.kernels.embedding_backward(launch.in[0], launch.in[1], launch.out[0], launch.write(0),
                                      launch.part.first_token_id, launch.workspace);
  }
};

struct Embedding final : Op {
  std::string_view name() const override { return "embedding"; }
  bool rounds_weight(size_t input) const override { return input == 1; }
  void run(const Launch& launch) const override {
    launch.kernels.embedding_forward(launch.in[0], launch.in[1], launch.out[0],
                                     launch.part.first_token_id);
  }
  Tensors gradient(const VjpContext& node) const override {
    return {{},
            apply(EmbeddingBackward{}, {node.in[0], node.d_out[0]}, {node.in[1].like_in_f32()})[0]};
  }
};

struct TakeRowsBackward final : Op {
  Range rows;

  explicit TakeRowsBackward(Range given) : rows(given) {}
  std::string_view name() const override { return "take_rows_backward"; }
  bool can_accumulate(size_t /*output*/) const override { return true; }
  void run(const Launch& launch) const override {
    if (!launch.accumulates[0]) launch.kernels.fill(launch.out[0], 0);
    launch.kernels.copy(launch.in[0], launch.out[0].slice(rows), kernels::Write::Accumulate);
  }
};

struct TakeRows final : Op {
  Range rows;

  explicit TakeRows(Range given) : rows(given) {}
  std::string_view name() const override { return "take_rows"; }
  void run(const Launch& launch) const override {
    launch.kernels.copy(launch.in[0].slice(rows), launch.out[0], kernels::Write::Overwrite);
  }
  Tensors gradient(const VjpContext& node) const override {
    return apply(TakeRowsBackward(rows), node.d_out, {node.in[0].like_in_f32()});
  }
};

}  // namespace

Tensor take_rows(Tensor weight, Range rows, Axis axis) {
  const Dim taken{rows.size(), axis, weight.dim(0).unit};
  return apply(TakeRows(rows), {weight}, {weight.with_rows("own/", taken)})[0];
}

Tensor linear(Tensor x, Tensor weight) {
  Shape shape = x.shape();
  const int64_t streams = shape[1].axis == Axis::Stream ? shape[1].size : 1;
  expect_shape("linear", "the weight", weight, {weight.dim(0).size, columns_of(shape) / streams});
  shape.back() = weight.dim(0);
  return apply(Linear(streams), {x, weight}, {x.graph().add(x.dtype(), shape)})[0];
}

Tensor embedding(Tensor tokens, Tensor table, DType dtype) {
  const Tensor y = table.graph().add(dtype, {tokens.dim(0), table.dim(1)});
  return apply(Embedding{}, {tokens, table}, {y})[0];
}

}  // namespace braid::ops
