#include "braid/tools/status/jobs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "braid/base/units.h"

namespace braid::status {
namespace {

constexpr double kFreshSeconds = 3;
constexpr double kWatchSeconds = 5;
constexpr double kMostClockSkewSeconds = 3600;

/// Nothing if only a heartbeat to come can tell. One that is past says little, since the job may
/// just have been killed, and hosts' clocks differ.
std::optional<Life> life_at_a_glance(const run::LockSighting& lock) {
  if (lock.is_suspended) return Life::Suspended;
  if (lock.is_locked) {
    const bool beats = !lock.heartbeat || std::abs(seconds_since(*lock.heartbeat)) < kFreshSeconds;
    return beats ? std::optional(Life::Alive) : std::nullopt;
  }
  if (!lock.heartbeat || lock.has_exited || seconds_since(*lock.heartbeat) > kMostClockSkewSeconds)
    return Life::None;
  return std::nullopt;
}

/// Returns whether the job's life is known now.
bool look_again(const std::filesystem::path& dir, Job& job) try {
  const run::LockSighting before = std::exchange(job.lock, run::RunLock::look_at(dir));
  std::optional<Life> life = life_at_a_glance(job.lock);
  if (!life && before.heartbeat && before.heartbeat != job.lock.heartbeat) life = Life::Alive;
  job.life = life.value_or(job.lock.is_locked ? Life::Suspended : Life::None);
  return life.has_value();
} catch (const std::runtime_error& error) {
  job = {.fault = error.what()};
  return true;
}

}  // namespace

std::vector<Job> watch_jobs(const std::vector<std::filesystem::path>& dirs) {
  std::vector<Job> jobs(dirs.size());
  std::vector<size_t> open(dirs.size());
  std::iota(open.begin(), open.end(), 0);
  const auto look = [&] {
    std::erase_if(open, [&](size_t i) { return look_again(dirs[i], jobs[i]); });
  };
  look();
  for (const double end = now_seconds() + kWatchSeconds; !open.empty() && now_seconds() < end;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    look();
  }
  return jobs;
}

}  // namespace braid::status
