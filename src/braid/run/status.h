#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

#include "braid/parallel/options.h"

namespace braid::run {

/// status.json holds Running to Failed. Only the runs of a sweep are Pending or Impossible.
enum class RunState : uint8_t { Pending, Running, Stopped, Finished, Failed, Impossible };
constexpr std::array<std::string_view, 6> kStateNames{"pending",  "running", "stopped",
                                                      "finished", "failed",  "impossible"};
constexpr std::string_view name_of(RunState state) {
  return kStateNames.at(static_cast<size_t>(state));
}

/// The content of a run's status.json.
struct Status {
  RunState state = RunState::Pending;
  std::string error;
  bool has_diverged = false;  ///< The loss was not finite, so a second try would fail too.
  int64_t step = 0;
  int64_t peak_bytes = 0;
  std::string device;     ///< The value of train.device.
  std::string processor;  ///< The model of the CPU or GPU.
  int ranks = 0;
  int64_t ranks_per_node = 0;  ///< As in the config.
  parallel::Options layout;
  int64_t threads = 0;
  int64_t parameters = 0;
  std::string data_fingerprint;  ///< In hexadecimal.
  std::string run_dir;           ///< As the job has written it into config.ini.
  std::string slurm_job;         ///< Set on reading: the id of the job that wrote it, if any.
  bool is_abandoned = false;     ///< Set on reading: Running, but no job holds the folder's lock.
};

/// Several ranks that have failed may write the status at once.
void write_status(const std::filesystem::path& dir, const Status& status, int rank = 0);

/// Reads the fields that sweeps and reports use. A job that a sweep started, and that ended before
/// it could write a status, counts as failed.
Status read_status(const std::filesystem::path& dir);

}  // namespace braid::run
