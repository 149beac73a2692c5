#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "braid/comm/collectives/communicator.h"
#include "braid/executor/executor.h"

namespace braid::telemetry {

/// A run's trace.json, in Chrome's trace format: a process for each rank, a thread for each stream,
/// and an event on each line. All ranks call its methods together, and rank 0 writes.
class Trace {
 public:
  /// Keeps the file's events of the steps up to `resumed_step`.
  Trace(const std::filesystem::path& dir, int64_t resumed_step, comm::Communicator& communicator);

  /// Appends a step to the file. A rank that is not traced gives no spans.
  void add(const std::filesystem::path& dir, int64_t step,
           std::span<const executor::NodeTiming> spans);

 private:
  double keep_up_to(const std::filesystem::path& file, int64_t step);
  std::string name_track(int process, int thread);

  comm::Communicator& communicator_;
  std::set<std::pair<int, int>> tracks_;  ///< The processes and threads that the file names.
  int64_t bytes_ = 0;                     ///< The file's size, as this job has left it.
  double origin_ = 0;  ///< The moment, on this rank's clock, that the trace calls 0.
};

}  // namespace braid::telemetry
