#pragma once

#include <mpi.h>

#include "braid/comm/mpi/session.h"
#include "braid/comm/transport.h"

namespace braid::comm::mpi {

/// All ranks of the job, on an MPI communicator of their own. Making one is collective.
class Group final : public Transport {
 public:
  /// MPI cannot take back a request: after a timeout, end the job without touching the buffers.
  explicit Group(const Session& session, double timeout_seconds = kNever);
  ~Group() override;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  int rank() const override { return session_.rank(); }
  int size() const override { return session_.size(); }
  void exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives,
                const Work& meanwhile) override;

  /// For parallel HDF5, and for the benchmark's raw calls.
  MPI_Comm handle() const { return handle_; }

 private:
  const Session& session_;
  double timeout_seconds_;
  MPI_Comm handle_ = MPI_COMM_NULL;
};

}  // namespace braid::comm::mpi
