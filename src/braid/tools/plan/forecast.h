#pragma once

#include "braid/tools/plan/machine.h"

namespace braid::plan {

/// How long a training step will take.
struct Forecast {
  double step_seconds = 0;
  double compute_seconds = 0;  ///< The compute time of the busiest pipeline stage.
  /// The share of the step in which the busiest stage waits for other stages.
  double pipeline_bubble = 0;
};

/// The micro-batches of all chunks together. More than compiler::kMostMicroBatches are too many.
inline int64_t simulated_micro_batches(const compiler::ParallelPlan& plan) {
  return plan.assignment().count() * std::ssize(plan.first_sublayers());
}

/// Simulates each stage's instructions, and the pipeline's schedule, at the machine's speeds.
/// Experts are taken to have equal loads.
Forecast forecast(const compiler::ParallelPlan& plan, passes::Recompute recompute,
                  const Machine& machine);

}  // namespace braid::plan
