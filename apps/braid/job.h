#pragma once

#include <functional>
#include <string>

#include "braid/comm/communicator.h"
#include "braid/comm/mpi/session.h"

namespace braid::app {

/// This process as a rank of an MPI job.
struct Job {
  comm::mpi::Session session;
  comm::Communicator communicator{session.connect()};

  /// Runs `work`, and returns the exit status. A failure on any rank ends all; the rank that prints
  /// it first passes it to `record`.
  int run(const std::function<void()>& work, const std::function<void(const std::string&)>& record);
};

}  // namespace braid::app
