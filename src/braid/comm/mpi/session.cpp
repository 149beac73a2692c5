#include "braid/comm/mpi/session.h"

#include <mpi.h>

#include <cstdlib>

#include "braid/base/error.h"
#include "braid/comm/mpi/group.h"

namespace braid::comm::mpi {
namespace {

bool has_launcher() {
  return std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr ||
         std::getenv("SLURM_STEP_ID") != nullptr;
}

/// Sets one of Open MPI's parameters, unless the user has.
void suggest(const char* variable, const char* value) { ::setenv(variable, value, 0); }

}  // namespace

Session::Session() {
  // A rank that waits shares its core with a compute stream, or with other ranks.
  suggest("OMPI_MCA_mpi_yield_when_idle", "1");
  if (!has_launcher()) {
    // Otherwise a lone rank starts a daemon and probes networks, and fails where there is no ssh.
    suggest("OMPI_MCA_ess_singleton_isolated", "1");
    suggest("OMPI_MCA_pml", "ob1");
    suggest("OMPI_MCA_btl", "self");
  }
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  if (provided < MPI_THREAD_MULTIPLE) {
    throw Error("this MPI library lacks MPI_THREAD_MULTIPLE; use Open MPI 4.1 or later");
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
}

Session::~Session() { MPI_Finalize(); }

std::unique_ptr<Transport> Session::connect(double timeout_seconds) const {
  return std::make_unique<Group>(*this, timeout_seconds);
}

void Session::abort(int status) const {
  if (size_ > 1) MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace braid::comm::mpi
