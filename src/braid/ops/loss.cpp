#include "braid/ops/loss.h"

#include "braid/ops/primitives.h"

namespace braid::ops {
namespace {

kernels::LogitInputs logit_inputs(Views in, const graph::ShardOffsets& part = {}) {
  return {in[0], in[1], in[2], part.first_token_id};
}

int64_t matmul_flops(Views in) { return 2 * in[0].rows * in[1].size(); }

struct LogitStatisticsBackward final : Op {
  std::string_view name() const override { return "logit_statistics_backward"; }
  OpKind kind() const override { return OpKind::Loss; }
  bool can_accumulate(size_t output) const override { return output == 1; }
  bool can_omit(size_t output) const override { return output == 1; }
  int64_t work(Views in, Views out) const override { return (out[1] ? 3 : 2) * matmul_flops(in); }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->logit_statistics_workspace(logit_inputs(in));
  }
  void run(const Launch& launch) const override {
    launch.kernels.logit_statistics_backward(logit_inputs(launch.in, launch.part), launch.in[3],
                                             launch.in[4], launch.in[5], launch.out[0],
                                             launch.out[1], launch.write(1), launch.workspace);
  }
};

struct LogitStatisticsBoth final : Op {
  std::string_view name() const override { return "logit_statistics_both"; }
  OpKind kind() const override { return OpKind::Loss; }
  int64_t work(Views in, Views out) const override { return (out[1] ? 3 : 2) * matmul_flops(in); }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->logit_statistics_both_workspace(logit_inputs(in));
  }
  void run(const Launch& launch) const override {
    launch.kernels.logit_statistics_both(logit_inputs(launch.in, launch.part), launch.out[2],
                                         launch.out[3], launch.in[3], launch.in[4], launch.out[0],
                                         launch.out[1], launch.write(1), launch.workspace);
  }
};

struct LogitStatisticsForward final : Op {
  std::string_view name() const override { return "logit_statistics"; }
  OpKind kind() const override { return OpKind::Loss; }
  int64_t flops(Views in) const override { return matmul_flops(in); }
  bool gives_logsumexp(size_t output) const override { return output == 0; }
  bool rounds_weight(size_t input) const override { return input == 1; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->logit_statistics_workspace(logit_inputs(in));
  }
  void run(const Launch& launch) const override {
    launch.kernels.logit_statistics_forward(logit_inputs(launch.in, launch.part), launch.out[0],
                                            launch.out[1], launch.workspace);
  }
  Tensors gradient(const VjpContext& node) const override {
    const Tensors& in = node.in;
    const Tensors d = apply(LogitStatisticsBackward{},
                            {in[0], in[1], in[2], node.out[0], node.d_out[0], node.d_out[1]},
                            {in[0].like(), in[1].like_in_f32()});
    return {d[0], d[1], {}};
  }
};

}  // namespace

LogitStatistics logit_statistics(Tensor x, Tensor head, Tensor targets) {
  expect_shape("logit_statistics", "the head", head, {head.dim(0).size, x.dim(1).size});
  expect_shape("logit_statistics", "the targets", targets, {x.dim(0).size});
  const Tensor logsumexp = x.graph().add(DType::F32, {x.dim(0)});
  const Tensors out =
      apply(LogitStatisticsForward{}, {x, head, targets}, {logsumexp, logsumexp.like()});
  return {out[0], out[1]};
}

std::optional<graph::Node> joined_logit_passes(const graph::Node& forward,
                                               const graph::Node& backward) {
  if (graph::op_as<LogitStatisticsForward>(forward) == nullptr ||
      graph::op_as<LogitStatisticsBackward>(backward) == nullptr)
    return std::nullopt;
  graph::Node both = backward;
  both.op = std::make_shared<LogitStatisticsBoth>();
  both.inputs.erase(both.inputs.begin() + 3);  // The logsumexp.
  both.outputs.insert(both.outputs.end(), forward.outputs.begin(), forward.outputs.end());
  both.accumulates.resize(both.outputs.size());
  return both;
}

Tensor cross_entropy(const LogitStatistics& statistics) {
  return statistics.logsumexp - statistics.target_logits;
}

Tensor loss_weights(Tensor losses) {
  struct LossWeights final : Op {
    std::string_view name() const override { return "loss_weights"; }
    bool is_dynamic() const override { return true; }
    void run(const Launch& launch) const override {
      launch.kernels.fill(launch.out[0], launch.arguments.loss_weight);
    }
  };
  return apply(LossWeights(), {}, {losses.like()})[0];
}

}  // namespace braid::ops
