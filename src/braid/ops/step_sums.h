#pragma once

#include "braid/kernels/sums.h"
#include "braid/ops/collectives.h"

namespace braid::ops {

/// How a step adds up its loss, its gradients and their norm over micro-batches and ranks.
class StepSums {
 public:
  /// Indices into `totals`.
  enum Total : uint8_t { kLoss, kSquaredNorm, kBalanceLoss, kZLoss, kTotals };

  StepSums(DType dtype, Tensor totals) : dtype_(dtype), totals_(totals) {}
  virtual ~StepSums() = default;

  /// The dtype of a gradient accumulator.
  DType dtype() const { return dtype_; }
  /// accumulator += term, where `term` is a gradient in f32 or another accumulator.
  virtual void accumulate(Tensor accumulator, Tensor term) const = 0;
  /// Returns the accumulator's value in f32.
  virtual Tensor read(Tensor accumulator) const = 0;

  /// Adds all the elements of `x` to a loss, or their squares to the squared norm.
  virtual void add_to_total(Total total, Tensor x) const = 0;
  /// All-reduces the totals over `ranks`.
  virtual void finish_totals(ProcessGroup ranks) const = 0;
  /// The totals in f64, valid after `finish_totals`.
  Tensor totals() const { return totals_; }

 private:
  DType dtype_;
  Tensor totals_;
};

std::unique_ptr<StepSums> floating_point_sums(graph::Graph& graph);

/// Fixed-point accumulators, whose bits do not depend on the order or grouping of the terms. No
/// gradient may have more than `terms` terms.
std::unique_ptr<StepSums> fixed_point_sums(graph::Graph& graph, int64_t terms);

}  // namespace braid::ops
