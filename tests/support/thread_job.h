#pragma once

#include "braid/cluster/process_groups.h"
#include "braid/compiler/parallel_plan.h"
#include "support/golden.h"

namespace braid::test {

/// A training run whose ranks are threads, which is much quicker to start than one under mpirun.
struct ThreadJob {
  Arrays state;  ///< As in a checkpoint. A run starts from it, or initialises if it is empty.
  std::vector<double> loss, grad_norm, valid_loss;
  std::vector<int64_t> peak_bytes, sent_bytes;  ///< By rank; the latter in the last step.
  std::vector<comm::Crossing> crossings;
  cluster::Route::Kind route{};
  bool tunes = false;  ///< Whether each call of `train` begins by tuning.
  Tuning tuning;       ///< As in a checkpoint.
  size_t timed = 0;    ///< The problems that all ranks timed in the last call.

  /// Goes on to `last_step`, and validates after each step if there is data for that.
  ThreadJob& train(const compiler::ParallelPlan& plan, int64_t last_step);
  Trajectory trajectory() const;
};

/// Every rank's memory and traffic were those of the plan.
void expect_planned_costs(const ThreadJob& job, const compiler::ParallelPlan& plan);
/// Adam's update hardly depends on a gradient's scale, so the weights would not show one that a
/// layout had counted twice. Each tensor's first moment does.
void expect_same_first_moments(const ThreadJob& actual, const ThreadJob& expected);
void expect_same_bits(const ThreadJob& actual, const ThreadJob& expected);

}  // namespace braid::test
