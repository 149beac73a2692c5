#include "braid/ops/step_sums.h"

#include "braid/ops/sums.h"

namespace braid::ops {
namespace {

using kernels::kExactTotalSize;
using kernels::Term;

Term term_of(StepSums::Total total) {
  return total == StepSums::kSquaredNorm ? Term::Square : Term::Value;
}

Tensor add_totals(graph::Graph& graph) {
  return graph.add({"the totals", DType::F64, {{StepSums::kTotals}}, graph::Storage::Accumulator});
}

struct AddToTotal final : Op {
  Term term;

  explicit AddToTotal(Term given) : term(given) {}
  std::string_view name() const override { return "add_to_total"; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->add_to_total_workspace(in[0]);
  }
  void run(const Launch& launch) const override {
    launch.kernels.add_to_total(launch.in[0], term, launch.out[0], launch.workspace);
  }
};

class FloatingPoint final : public StepSums {
 public:
  explicit FloatingPoint(graph::Graph& graph) : StepSums(DType::F32, add_totals(graph)) {}

  void accumulate(Tensor accumulator, Tensor term) const override {
    ops::accumulate(accumulator, term);
  }
  Tensor read(Tensor accumulator) const override { return accumulator; }

  void add_to_total(Total total, Tensor x) const override {
    apply(AddToTotal(term_of(total)), {x}, {totals().view(total, {{1}})});
  }
  void finish_totals(ProcessGroup ranks) const override {
    if (ranks.size > 1) all_reduce(totals(), totals(), ranks);
  }
};

class FixedPoint final : public StepSums {
 public:
  FixedPoint(Tensor exact_totals, int64_t terms)
      : StepSums(DType::I64, add_totals(exact_totals.graph())),
        limit_(kernels::kLargestExactSum / static_cast<float>(terms + 1)),
        exact_(exact_totals) {}

  void accumulate(Tensor accumulator, Tensor term) const override {
    const auto add = [limit = limit_](const Launch& launch) {
      launch.kernels.add_exactly(launch.in[0], limit, launch.out[0], launch.out[1]);
    };
    apply(LambdaOp("add_exactly", add), {term}, {accumulator, exact(kSquaredNorm)});
  }
  Tensor read(Tensor accumulator) const override {
    const auto read = [](const Launch& launch) {
      launch.kernels.read_exact_sum(launch.in[0], launch.out[0]);
    };
    return apply(LambdaOp("read_exact_sum", read), {accumulator},
                 {accumulator.graph().add(DType::F32, accumulator.shape())})[0];
  }

  void add_to_total(Total total, Tensor x) const override {
    const auto add = [total](const Launch& launch) {
      launch.kernels.add_to_exact_total(launch.in[0], term_of(total), launch.out[0]);
    };
    apply(LambdaOp("add_to_exact_total", add), {x}, {exact(total)});
  }
  void finish_totals(ProcessGroup ranks) const override {
    if (ranks.size > 1) all_reduce(exact_, exact_, ranks);
    const auto read = [](const Launch& launch) {
      launch.kernels.read_exact_total(launch.in[0], launch.out[0]);
    };
    for (const Total total : {kLoss, kSquaredNorm, kBalanceLoss, kZLoss}) {
      apply(LambdaOp("read_exact_total", read), {exact(total)}, {totals().view(total, {{1}})});
    }
  }

 private:
  Tensor exact(Total total) const {
    return exact_.view(total * kExactTotalSize, {{kExactTotalSize}});
  }

  float limit_;  // The bound on a term's size that keeps every accumulator from overflowing.
  Tensor exact_;
};

}  // namespace

std::unique_ptr<StepSums> floating_point_sums(graph::Graph& graph) {
  return std::make_unique<FloatingPoint>(graph);
}

std::unique_ptr<StepSums> fixed_point_sums(graph::Graph& graph, int64_t terms) {
  const Shape shape{{StepSums::kTotals * kExactTotalSize}};
  return std::make_unique<FixedPoint>(
      graph.add({"the exact totals", DType::I64, shape, graph::Storage::Accumulator}), terms);
}

}  // namespace braid::ops
