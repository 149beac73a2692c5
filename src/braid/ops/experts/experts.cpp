#include "braid/ops/experts/experts.h"

#include <cmath>

#include "braid/ops/experts/grouped_mlp.h"

namespace braid::ops {
namespace {

/// The rows of x that hold tokens.
Range filled_rows(const Experts& op, const kernels::Kernels& kernels, Views in) {
  if (!op.traffic) return {0, in[Experts::kX].rows};
  const Exchange exchange(*op.traffic, download(kernels, in[Experts::kCounts]));
  return {0, exchange.received(0).back().end};
}

GroupedMlp::Inputs grouped_inputs(Views in, Range rows, Views saved) {
  return {in[Experts::kX].slice(rows), in[Experts::kWeights].slice(rows),
          in.subspan(Experts::kMatrices), saved[0], saved[1]};
}

int64_t grouped_workspace(const Experts& op, Views in, Pass pass, const Target& target) {
  kernels::WorkspaceAllocator allocator = workspace_at();
  const GroupedMlp mlp(op.activate,
                       {in[Experts::kX], in[Experts::kWeights], in.subspan(Experts::kMatrices)},
                       pass, allocator);
  return allocator.used() + mlp.kernel_workspace_bytes(target);
}

/// Its inputs are dy, the two saved projections, and then the forward op's. Its outputs are the
/// gradients of those.
struct ExpertsBackward final : Op {
  static constexpr size_t kForwardInputs = 3;
  Experts forward;

  explicit ExpertsBackward(Experts given) : forward(std::move(given)) {}
  std::string_view name() const override { return "experts_backward"; }
  bool is_dynamic() const override { return true; }
  OpKind kind() const override { return OpKind::Matmul; }
  bool can_accumulate(size_t output) const override { return output != Experts::kWeights; }
  bool can_omit(size_t output) const override { return output >= Experts::kMatrices; }
  int64_t work(Views in, Views out) const override {
    return (out.back() ? 2 : 1) * forward.flops(in.subspan(kForwardInputs));
  }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return grouped_workspace(forward, in.subspan(kForwardInputs), Pass::Backward, target);
  }
  void run(const Launch& launch) const override {
    const Views in = launch.in.subspan(kForwardInputs);
    const Range rows = filled_rows(forward, launch.kernels, in);
    const GroupedMlp::Inputs inputs = grouped_inputs(in, rows, launch.in.subspan(1));
    kernels::WorkspaceAllocator allocator = workspace_at(launch.workspace);
    GroupedMlp(forward.activate, inputs, Pass::Backward, allocator)
        .backward(launch.kernels, inputs, launch.in[0].slice(rows),
                  {launch.out[Experts::kX].slice(rows),
                   launch.out[Experts::kWeights].slice(rows),
                   launch.write(Experts::kX),
                   launch.out.subspan(Experts::kMatrices),
                   {launch.accumulates.begin() + Experts::kMatrices, launch.accumulates.end()}});
  }
};

}  // namespace

int64_t Experts::flops(Views in) const {
  if (in.size() == kMatrices) return 0;
  return std::llround(experts_per_row * static_cast<double>(in[kX].rows)) * 6 *
         in[kMatrices].size();
}

int64_t Experts::workspace_bytes(Views in, Views /*out*/, const Target& target) const {
  return grouped_workspace(*this, in, Pass::Forward, target);
}

void Experts::run(const Launch& launch) const {
  const Range rows = filled_rows(*this, launch.kernels, launch.in);
  const GroupedMlp::Inputs inputs = grouped_inputs(launch.in, rows, launch.out.subspan(1));
  kernels::WorkspaceAllocator allocator = workspace_at(launch.workspace);
  GroupedMlp(activate, inputs, Pass::Forward, allocator)
      .forward(launch.kernels, inputs, launch.out[0].slice(rows));
}

Tensors Experts::gradient(const VjpContext& node) const {
  Tensors inputs{node.d_out[0], node.out[1], node.out[2]};
  inputs.insert(inputs.end(), node.in.begin(), node.in.end());
  Tensors gradients{node.in[kX].like(), node.in[kWeights].like(), {}};
  for (size_t i = kMatrices; i < node.in.size(); ++i) gradients.push_back(node.in[i].like_in_f32());
  return apply(ExpertsBackward(*this), inputs, gradients);
}

Tensor routed_experts(Tensor x, Tensor weights, const std::vector<Expert>& experts, int64_t top_k,
                      const Activate& activate) {
  expect_shape("experts", "the routing weights", weights, {x.dim(0).size, std::ssize(experts)});
  const Dim hidden = x.dim(1), inner = experts.at(0).gate.dim(0);
  Tensors inputs{x, weights, {}};
  for (const Expert& expert : experts) {
    expect_shape("experts", "a gate matrix", expert.gate, {inner.size, hidden.size});
    expect_shape("experts", "an up matrix", expert.up, {inner.size, hidden.size});
    expect_shape("experts", "a down matrix", expert.down, {hidden.size, inner.size});
    inputs.insert(inputs.end(), {expert.gate, expert.up, expert.down});
  }
  Experts op;
  op.activate = activate;
  op.top_k = top_k;
  op.experts_per_row = static_cast<double>(top_k);
  const Tensor saved = x.graph().add(x.dtype(), {x.dim(0), {top_k}, inner});
  return apply(op, inputs, {x.like(), saved, saved.like()})[0];
}

}  // namespace braid::ops
