#pragma once

#include "braid/tools/status/jobs.h"
#include "braid/tools/status/last_steps.h"
#include "braid/tools/status/slurm_queue.h"

namespace braid::status {

/// docs/experiments.md describes each.
enum class State : uint8_t {
  Finished,
  Running,
  Starting,
  Stalled,
  Suspended,
  Queued,
  Pending,
  Stopped,
  Killed,
  Failed,
  Impossible,
  Unknown,
};
std::string_view name_of(State state);

/// Where a run stands.
struct Standing {
  std::string name;
  std::filesystem::path dir;
  State state = State::Unknown;
  std::string detail;  ///< Its job, or its error.
  bool is_alive = false;
  bool may_go_on = false;  ///< It has a job, or Slurm may give it one.
  LastSteps last;
  std::optional<int64_t> steps;
  std::optional<int64_t> last_step;   ///< Less than `steps` with train.stop_after.
  std::optional<int64_t> checkpoint;  ///< The step of the newest.

  /// How long so many steps take, at the speed of the last ones.
  std::optional<double> seconds_for(int64_t count) const;
  std::optional<double> seconds_of_work() const;
  /// Only a run that is taking steps has an end in sight.
  std::optional<double> seconds_left() const {
    return state == State::Running ? seconds_of_work() : std::nullopt;
  }
};

/// Reads a run's folder, after its job has been watched. `job_name` is what a sweep calls the run's
/// jobs in Slurm, or empty. A folder that cannot be read is Unknown.
Standing read_standing(const std::filesystem::path& dir, const Job& job, SlurmQueue& queue,
                       const std::string& job_name);

}  // namespace braid::status
