#pragma once

#include <algorithm>
#include <future>
#include <utility>

#include "braid/base/units.h"

namespace braid {

/// A timeout that leaves out the time for which the process is suspended, as by SIGSTOP or a
/// cgroup's freezer. No clock does that, so the waiter must look at least every `kLookSeconds`, and
/// a much longer gap between two looks is taken for a suspension.
class Deadline {
 public:
  static constexpr double kLookSeconds = 0.1;

  explicit Deadline(double seconds) : seconds_left_(seconds) {}

  bool has_passed() {
    const double now = now_seconds();
    seconds_left_ -= std::min(now - std::exchange(looked_at_, now), 2.5 * kLookSeconds);
    return seconds_left_ <= 0;
  }

  /// How long the waiter may sleep before it looks again.
  double pause_seconds() const { return std::clamp(seconds_left_, 0.0, kLookSeconds); }

  /// Returns whether `result` became ready in time.
  template <class Future>
  bool wait_for(const Future& result) {
    using Seconds = std::chrono::duration<double>;
    while (result.wait_for(Seconds(pause_seconds())) != std::future_status::ready) {
      if (has_passed()) return false;
    }
    return true;
  }

 private:
  double seconds_left_;
  double looked_at_ = now_seconds();
};

}  // namespace braid
