#pragma once

#include <cstdint>
#include <vector>

namespace braid::optim {

/// What follows the warm-up. Cosine and Wsd (warmup-stable-decay) reach `min_lr` on the last step;
/// Wsd holds `lr` until its last `decay` steps, then falls linearly. Step changes at milestones.
enum class ScheduleKind : uint8_t { Cosine, Constant, Wsd, Step };

/// Once `share` of the steps are done, the rate is `factor` times the peak.
struct Milestone {
  double share = 0;
  double factor = 1;
};

struct LrSchedule {
  ScheduleKind kind = ScheduleKind::Cosine;
  double lr = 0;
  double min_lr = 0;
  int64_t warmup = 0;
  int64_t decay = 0;
  std::vector<Milestone> milestones;  ///< In ascending order.
  bool restarts = false;              ///< A branch's schedule starts at its first step.
};

/// The learning rate at `step`, counted from 1, in a run of `steps`. The warm-up and the schedule
/// take the steps after `origin`.
double learning_rate(const LrSchedule& schedule, int64_t step, int64_t steps, int64_t origin = 0);

}  // namespace braid::optim
