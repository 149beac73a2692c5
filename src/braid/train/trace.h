#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "braid/comm/communicator.h"
#include "braid/executor/executor.h"

namespace braid::train {

/// A run's trace.json, in Chrome's trace format: a process for each rank, a thread for each stream.
/// All ranks call its methods together, and rank 0 writes.
class Trace {
 public:
  /// Keeps what the file holds of the steps up to `resumed_step`.
  Trace(std::filesystem::path file, int64_t resumed_step, comm::Communicator& communicator);

  void add(int64_t step, const std::vector<executor::Span>& spans);
  /// Writes the file, if steps were added since the last time.
  void flush();

 private:
  std::filesystem::path file_;
  comm::Communicator& communicator_;
  int processes_;       ///< The most ranks that any traced step had.
  std::string events_;  ///< On rank 0: JSON objects, each after a comma.
  double origin_ = 0;   ///< The moment, on this rank's clock, that the trace calls 0.
  bool changed_ = false;
};

}  // namespace braid::train
