#include "braid/ops/attention.h"

#include <algorithm>
#include <cmath>

namespace braid::ops {
namespace {

using kernels::AttentionShape;
using kernels::RopeDirection;

kernels::Qkv qkv(Views views) { return {views[0], views[1], views[2]}; }

void expect_positions(std::string_view op, Tensor positions, Tensor x) {
  expect_shape(op, "positions", positions, {x.dim(0).size});
  if (positions && positions.dtype() != DType::I32)
    throw Error("{}: positions are in {}, not i32", op, name_of(positions.dtype()));
}

struct RopeTable final : Op {
  Rope rope;

  explicit RopeTable(const Rope& given) : rope(given) {}
  std::string_view name() const override { return "rotary_table"; }
  OpKind kind() const override { return OpKind::Attention; }
  void run(const Launch& launch) const override { launch.kernels.rope_table(rope, launch.out[0]); }
};

struct ApplyRope final : Op {
  RopeDirection direction;
  kernels::RopeLayout layout;

  ApplyRope(RopeDirection way, kernels::RopeLayout given) : direction(way), layout(given) {}
  std::string_view name() const override { return "rotate"; }
  OpKind kind() const override { return OpKind::Attention; }
  std::vector<InPlace> in_place() const override { return {{0, 0}}; }
  void run(const Launch& launch) const override {
    launch.kernels.apply_rope({direction, launch.part.sequence, layout}, launch.in[0], launch.in[1],
                              launch.in[2], launch.out[0]);
  }
  Tensors gradient(const VjpContext& node) const override {
    return {apply(ApplyRope(RopeDirection::Backward, layout),
                  {node.d_out[0], node.in[1], node.in[2]}, {node.in[0].like()})[0],
            {},
            {}};
  }
};

/// What the forward and backward ops share. Their first inputs are q, k, v and the positions.
struct AttentionOp : Op {
  AttentionShape shape;

  explicit AttentionOp(AttentionShape given) : shape(given) {}
  OpKind kind() const override { return OpKind::Attention; }

  AttentionShape shard_shape(const Launch& launch) const {
    AttentionShape sharded = shape;
    sharded.part = launch.part.sequence;
    return sharded;
  }
  /// The FLOPs of one channel of a matmul, over every pair of a query and a key that the causal
  /// mask and the window let it see.
  int64_t channel_flops(Views in) const {
    const int64_t queries = in[0].size() / shape.head_dim;
    const auto most = static_cast<double>(shape.most_keys());
    const double mean_keys = most - most * (most - 1) / static_cast<double>(2 * shape.seq_len);
    return std::llround(static_cast<double>(2 * queries) * mean_keys);
  }
  /// The work of matmuls over the keys' channels and over the values', and of a softmax, which
  /// costs as much as 32 more channels.
  int64_t work_of(int64_t key_matmuls, int64_t value_matmuls, Views in) const {
    constexpr int64_t kSoftmaxChannels = 32;
    return channel_flops(in) *
           (key_matmuls * shape.head_dim + value_matmuls * shape.value_width() + kSoftmaxChannels);
  }
};

struct AttentionBackward final : AttentionOp {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention_backward"; }
  int64_t work(Views in, Views /*out*/) const override { return work_of(3, 2, in); }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->attention_backward_workspace(shape, qkv(in), target.threads);
  }
  void run(const Launch& launch) const override {
    launch.kernels.attention_backward(shard_shape(launch), qkv(launch.in), launch.in[3],
                                      launch.in[4], launch.in[5], launch.in[6], qkv(launch.out),
                                      launch.workspace);
  }
};

struct Attention final : AttentionOp {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention"; }
  int64_t flops(Views in) const override {
    return channel_flops(in) * (shape.head_dim + shape.value_width());
  }
  int64_t work(Views in, Views /*out*/) const override { return work_of(1, 1, in); }
  bool reads_whole_sequences(size_t input) const override { return input == 1 || input == 2; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->attention_forward_workspace(shape, qkv(in), target.threads);
  }
  void run(const Launch& launch) const override {
    launch.kernels.attention_forward(shard_shape(launch), qkv(launch.in), launch.in[3],
                                     launch.out[0], launch.out[1], launch.workspace);
  }
  Tensors gradient(const VjpContext& node) const override {
    const Tensors& in = node.in;
    Tensors gradients = apply(AttentionBackward(shape),
                              {in[0], in[1], in[2], in[3], node.out[0], node.out[1], node.d_out[0]},
                              {in[0].like(), in[1].like(), in[2].like()});
    gradients.emplace_back();
    return gradients;
  }
};

}  // namespace

Tensor rope_table(graph::Graph& graph, const AttentionShape& shape, const Rope& rope) {
  const Tensor table = graph.add(DType::F32, {{shape.seq_len}, {shape.head_dim}});
  return apply(RopeTable(rope), {}, {table})[0];
}

Tensor apply_rope(Tensor x, Tensor table, Tensor positions, kernels::RopeLayout layout) {
  expect_positions("rotate", positions, x);
  const int64_t rotated = table.dim(1).size;
  const int64_t head_dim = layout.head_width(rotated);
  if (rotated > head_dim)
    throw Error("rotate: a head of width {} has no {} channels to rotate", head_dim, rotated);
  if (rotated % 2 != 0 || x.dim(1).size % head_dim != 0) {
    throw Error("rotate: {} channels are no whole heads of an even width {}", x.dim(1).size,
                head_dim);
  }
  return apply(ApplyRope(RopeDirection::Forward, layout), {x, table, positions}, {x.like()})[0];
}

Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionShape& shape, Tensor positions) {
  expect_positions("attention", positions, q);
  if (shape.window < 0) throw Error("attention: the window {} is negative", shape.window);
  if (!std::isfinite(shape.scale) || shape.scale < 0)
    throw Error("attention: the scale {} is negative or not finite", shape.scale);
  const int64_t kv_width = k.dim(1).size;
  expect_shape("attention", "k", k, {q.dim(0).size, kv_width});
  if (kv_width % shape.head_dim != 0 || q.dim(1).size % kv_width != 0) {
    throw Error("attention: {} query and {} key channels are no whole groups of heads of width {}",
                q.dim(1).size, kv_width, shape.head_dim);
  }
  const auto for_values = [&](int64_t channels) {
    return channels / shape.head_dim * shape.value_width();
  };
  expect_shape("attention", "v", v, {q.dim(0).size, for_values(kv_width)});
  const Dim queries = q.dim(1);
  const Dim results{for_values(queries.size), queries.axis,
                    std::max<int64_t>(for_values(queries.unit), 1)};
  const Tensor y = q.graph().add(q.dtype(), {q.dim(0), results});
  const Dim heads{queries.size / shape.head_dim, queries.axis};
  const Tensor logsumexp = q.graph().add(DType::F32, {q.dim(0), heads});
  return apply(Attention(shape), {q, k, v, positions}, {y, logsumexp})[0];
}

}  // namespace braid::ops
