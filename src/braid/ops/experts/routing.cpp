#include "braid/ops/experts/routing.h"

namespace braid::ops {
namespace {

struct Undifferentiated : Op {
  Tensors gradient(const VjpContext& node) const override { return Tensors(node.in.size()); }
};

struct TopK final : Undifferentiated {
  int64_t k, candidates;

  TopK(int64_t given, int64_t of) : k(given), candidates(of) {}
  std::string_view name() const override { return "top_k"; }
  void run(const Launch& launch) const override {
    const auto by_choice = [&](const kernels::View& view) {
      return kernels::View{view.address, view.dtype, view.size() / candidates, candidates};
    };
    launch.kernels.top_k(by_choice(launch.in[0]), k, by_choice(launch.out[0]));
  }
};

// A table with a row for each sequence is an embedding table, whose ids are the sequences' numbers.

struct SumSequences final : Undifferentiated {
  std::string_view name() const override { return "sum_sequences"; }
  bool sums_sequences() const override { return true; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->embedding_backward_workspace(in[1]);
  }
  void run(const Launch& launch) const override {
    launch.kernels.embedding_backward(launch.in[0], launch.in[1], launch.out[0],
                                      kernels::Write::Overwrite, 0, launch.workspace);
  }
};

struct SpreadOverTokens final : Undifferentiated {
  std::string_view name() const override { return "spread_over_tokens"; }
  void run(const Launch& launch) const override {
    launch.kernels.embedding_forward(launch.in[0], launch.in[1], launch.out[0], 0);
  }
};

}  // namespace

Tensor top_k(Tensor scores, int64_t k) {
  const int64_t candidates = scores.shape().back().size;
  if (scores.dtype() != DType::F32 || k < 1 || k > candidates)
    throw Error("top_k: it cannot choose {} of {} in {}", k, candidates, name_of(scores.dtype()));
  return apply(TopK(k, candidates), {scores}, {scores.like()})[0];
}

Tensor sequence_sum(Tensor x, Tensor sequences, int64_t count) {
  expect_shape("sequence_sum", "the sequences", sequences, {x.dim(0).size});
  const Tensor sums = x.graph().add(DType::F32, {{count}, x.dim(1)});
  apply(SumSequences{}, {sequences, x}, {sums});
  return apply(SpreadOverTokens{}, {sequences, sums}, {x.like()})[0];
}

Tensor full_like(Tensor x, float value) {
  const auto fill = [value](const Launch& launch) { launch.kernels.fill(launch.out[0], value); };
  return apply(LambdaOp("full", fill), {}, {x.like()})[0];
}

}  // namespace braid::ops
