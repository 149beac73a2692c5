#include "braid/optim/lr_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid::optim {

double learning_rate(const LrSchedule& schedule, int64_t step, int64_t steps, int64_t origin) {
  step -= origin;
  steps -= origin;
  if (step <= schedule.warmup) {
    return schedule.lr * static_cast<double>(step) / static_cast<double>(schedule.warmup);
  }
  if (schedule.kind == ScheduleKind::Step) {
    const double done = static_cast<double>(step - 1) / static_cast<double>(steps);
    const auto next = std::ranges::upper_bound(schedule.milestones, done, {}, &Milestone::share);
    return schedule.lr * (next == schedule.milestones.begin() ? 1 : std::prev(next)->factor);
  }
  const bool is_cosine = schedule.kind == ScheduleKind::Cosine;
  const int64_t start = std::max(schedule.warmup, is_cosine ? 0 : steps - schedule.decay);
  if (schedule.kind == ScheduleKind::Constant || step <= start) return schedule.lr;
  const double done = static_cast<double>(step - start) / static_cast<double>(steps - start);
  const double left = is_cosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return schedule.min_lr + (schedule.lr - schedule.min_lr) * left;
}

}  // namespace braid::optim
