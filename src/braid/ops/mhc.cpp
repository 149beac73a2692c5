#include "braid/ops/mhc.h"

namespace braid::ops {
namespace {

using B = MhcBoundary;

kernels::MhcInputs inputs_of(Views v) {
  return {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8]};
}
kernels::MhcOutputs outputs_of(Views v) { return {v[0], v[1], v[2], v[3], v[4], v[5]}; }

int64_t projection_flops(Views in) {
  return 2 * (in[B::kX] ? in[B::kX] : in[B::kOut]).rows * in[B::kPhi].size();
}

/// The inputs are the forward op's inputs, then the gradients of its outputs, with `saved` itself
/// in the place of its gradient.
struct MhcBackward final : Op {
  MhcOptions options;

  explicit MhcBackward(const MhcOptions& given) : options(given) {}
  std::string_view name() const override { return "mhc_backward"; }
  OpKind kind() const override { return OpKind::Mhc; }
  int64_t work(Views in, Views /*out*/) const override { return 2 * projection_flops(in); }
  std::vector<InPlace> in_place() const override {
    return {{B::kX, size_t{B::kInputs} + B::kY}, {B::kOut, size_t{B::kInputs} + B::kBlockIn}};
  }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->mhc_backward_workspace(options, inputs_of(in), target.threads);
  }
  void run(const Launch& launch) const override {
    const kernels::MhcOutputs d_out = outputs_of(launch.in.subspan(B::kInputs));
    launch.kernels.mhc_backward(options, inputs_of(launch.in), d_out.saved, d_out,
                                inputs_of(launch.out), launch.workspace);
  }
};

void check_shapes(const MhcInputs& in, int64_t tokens, int64_t d, const MhcOptions& options) {
  const int64_t n = options.streams;
  expect_shape("mhc", "x", in.x, {tokens, n, d});
  expect_shape("mhc", "out", in.out, {tokens, d});
  expect_shape("mhc", "pre", in.pre, {tokens, n});
  expect_shape("mhc", "post", in.post, {tokens, n});
  expect_shape("mhc", "res", in.res, {tokens, n, n});
  expect_shape("mhc", "the norm weight", in.norm_weight, {d});
  const bool pre_alone = in.phi && in.phi.dim(0).size == n;
  const int64_t logits = options.constrained || !in.phi
                             ? n * n
                             : std::clamp<int64_t>(in.phi.dim(0).size - 2 * n, 1,
                                                   kernels::most_logits(options.streams));
  const int64_t maps = pre_alone ? n : 2 * n + logits;
  expect_shape("mhc", "phi", in.phi, {maps, n * d});
  expect_shape("mhc", "alpha", in.alpha, {pre_alone ? 1 : 3});
  expect_shape("mhc", "the bias", in.bias, {maps});
}

enum class Collapse : bool { No, Yes };

MhcOutputs boundary(const MhcInputs& in, Collapse collapse, const MhcOptions& options) {
  const Tensor source = in.x ? in.x : in.out;
  graph::Graph& graph = source.graph();
  const Dim tokens = source.dim(0);
  const Dim streams{options.streams, Axis::Stream};
  const Dim channels = source.shape().back();
  check_shapes(in, tokens.size, channels.size, options);

  MhcOutputs out;
  if (in.out) out.y = graph.add(source.dtype(), {tokens, streams, channels});
  if (collapse == Collapse::Yes) out.block_in = graph.add(source.dtype(), {tokens, channels});
  if (in.phi) {
    const int64_t maps = in.phi.dim(0).size;
    out.saved = graph.add(DType::F32, {tokens, {maps + 1}});
    if (in.pre || !out.block_in) out.pre = graph.add(DType::F32, {tokens, streams});
    if (maps > streams.size) {
      out.post = graph.add(DType::F32, {tokens, streams});
      const Dim logits{maps - 2 * streams.size};
      const bool is_square = logits.size == streams.size * streams.size;
      out.res = graph.add(DType::F32,
                          is_square ? Shape{tokens, streams, streams} : Shape{tokens, logits});
    }
  }
  apply(MhcBoundary(options),
        {in.x, in.out, in.post, in.res, in.pre, in.phi, in.alpha, in.bias, in.norm_weight},
        {out.y, out.pre, out.post, out.res, out.block_in, out.saved});
  return out;
}

}  // namespace

void MhcBoundary::run(const Launch& launch) const {
  launch.kernels.mhc_forward(options, inputs_of(launch.in), outputs_of(launch.out),
                             launch.workspace);
}

Tensors MhcBoundary::gradient(const VjpContext& node) const {
  Tensors inputs = node.in;
  inputs.insert(inputs.end(), node.d_out.begin(), node.d_out.end());
  inputs.back() = node.out[kSaved];
  Tensors gradients;
  for (const Tensor& input : node.in) gradients.push_back(input.like());
  return apply(MhcBackward(options), inputs, gradients);
}

int64_t MhcBoundary::workspace_bytes(Views in, Views /*out*/, const Target& target) const {
  return target.workspaces->mhc_forward_workspace(options, inputs_of(in), target.threads);
}

int64_t MhcBoundary::flops(Views in) const { return projection_flops(in); }

Tensor mhc_spread(Tensor x, const MhcOptions& options) {
  return boundary({.out = x}, Collapse::No, options).y;
}

MhcOutputs mhc_pre(Tensor x, const MhcWeights& weights, const MhcOptions& options) {
  return boundary({.x = x, .phi = weights.phi, .alpha = weights.alpha, .bias = weights.bias},
                  Collapse::Yes, options);
}

Tensor mhc_collapse(Tensor x, Tensor pre, const MhcOptions& options) {
  return boundary({.x = x, .pre = pre}, Collapse::Yes, options).block_in;
}

Tensor mhc_post(Tensor x, Tensor res, Tensor out, Tensor post, const MhcOptions& options) {
  return boundary({x, out, post, res}, Collapse::No, options).y;
}

MhcOutputs mhc_mappings(Tensor x, const MhcWeights& weights, const MhcOptions& options) {
  return boundary({.x = x, .phi = weights.phi, .alpha = weights.alpha, .bias = weights.bias},
                  Collapse::No, options);
}

MhcOutputs mhc_shifted(Tensor x, Tensor out, const MhcOutputs& previous, const MhcWeights& weights,
                       Tensor norm_weight, const MhcOptions& options) {
  return boundary({x, out, previous.post, previous.res, previous.pre, weights.phi, weights.alpha,
                   weights.bias, norm_weight},
                  Collapse::Yes, options);
}

}  // namespace braid::ops
