#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "braid/base/file.h"

namespace braid::run {

/// What a folder's lock file shows to another process. All is empty after a job has ended in good
/// order, and in a copy of the folder.
struct LockSighting {
  std::string holder;  ///< In words.
  std::string slurm_job;
  bool is_locked = false;     ///< As far as the file system shows locks to this host.
  bool has_exited = false;    ///< Known only on the holder's host.
  bool is_suspended = false;  ///< Likewise.
  /// The first release has neither time.
  std::optional<std::filesystem::file_time_type> taken_at, heartbeat;
};

/// Keeps other jobs out of a run's folder, and this job out of any folder that takes its place.
///
/// The system releases its lock however the process ends. Some file systems have no locks, or
/// locks that are local to a node, so the lock file also names its holder, whose heartbeat touches
/// it every second.
class RunLock {
 public:
  /// If another job holds the lock, an InputError names that job. `setting` is what gave `dir`.
  explicit RunLock(std::filesystem::path dir, std::string_view setting = "run.dir");
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// Where the folder is now, since it may have been moved. Throws if it is gone, or if another job
  /// has taken it over. Any thread may call it.
  std::filesystem::path dir();
  /// For a holder that cannot follow its folder. It throws as `dir` does, and also after a move.
  void expect_in_place();

  /// Whether any job holds the folder's lock; nothing if the folder has no lock file.
  static std::optional<bool> is_taken(const std::filesystem::path& dir);
  /// Only reads, and takes no lock.
  static LockSighting look_at(const std::filesystem::path& dir);

 private:
  void lock();

  std::string setting_;
  std::string holder_;  // What this job has written into the lock file.
  File folder_;
  std::mutex mutex_;  // Guards the next two.
  std::filesystem::path dir_;
  std::optional<File> file_;
  std::jthread heartbeat_;
};

}  // namespace braid::run
