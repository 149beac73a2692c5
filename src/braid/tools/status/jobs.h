#pragma once

#include <vector>

#include "braid/run/run_lock.h"

namespace braid::status {

enum class Life : uint8_t {
  None,       ///< No job is in the folder: the last one has ended, or was killed.
  Alive,      ///< Its heartbeat goes on.
  Suspended,  ///< It still exists, but has no heartbeat.
};

/// The job that a folder's lock file names.
struct Job {
  Life life = Life::None;
  run::LockSighting lock;
  std::string fault;  ///< Why the lock file cannot be read.
};

/// Where neither a lock nor a process tells, it waits a few seconds for a heartbeat, in all the
/// folders at once.
std::vector<Job> watch_jobs(const std::vector<std::filesystem::path>& dirs);

inline double seconds_between(std::filesystem::file_time_type from,
                              std::filesystem::file_time_type to) {
  return std::chrono::duration<double>(to - from).count();
}

inline double seconds_since(std::filesystem::file_time_type time) {
  return seconds_between(time, std::filesystem::file_time_type::clock::now());
}

}  // namespace braid::status
