#include "braid/ops/rms_norm.h"

namespace braid::ops {
namespace {

/// `x` with a row for each vector that is normalised.
kernels::View vectors_of(const kernels::View& x, const kernels::View& norm_weight) {
  return {x.address, x.dtype, x.size() / norm_weight.size(), norm_weight.size()};
}

struct RmsNormBackward final : Op {
  float eps;

  explicit RmsNormBackward(float given) : eps(given) {}
  std::string_view name() const override { return "rms_norm_backward"; }
  bool can_accumulate(size_t output) const override { return output == 0; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->rms_norm_backward_workspace(vectors_of(in[0], in[1]), target.threads);
  }
  void run(const Launch& launch) const override {
    const kernels::View& weight = launch.in[1];
    launch.kernels.rms_norm_backward(
        vectors_of(launch.in[0], weight), weight, eps, vectors_of(launch.in[2], weight),
        vectors_of(launch.out[0], weight), launch.write(0), launch.out[1], launch.workspace);
  }
};

}  // namespace

void RmsNorm::run(const Launch& launch) const {
  const kernels::View& weight = launch.in[1];
  launch.kernels.rms_norm_forward(vectors_of(launch.in[0], weight), weight, eps,
                                  vectors_of(launch.out[0], weight));
}

Tensors RmsNorm::gradient(const VjpContext& node) const {
  return apply(RmsNormBackward(eps), {node.in[0], node.in[1], node.d_out[0]},
               {node.in[0].like(), node.in[1].like()});
}

Tensor rms_norm(Tensor x, Tensor norm_weight, float eps) {
  const Dim channels = x.dim(x.dim(1).axis == Axis::Stream ? 2 : 1);
  expect_shape("rms_norm", "the norm weight", norm_weight,
               {counts_heads(channels.axis) ? channels.unit : channels.size});
  return apply(RmsNorm(eps), {x, norm_weight}, {x.like()})[0];
}

}  // namespace braid::ops
