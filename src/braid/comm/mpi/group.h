#pragma once

#include <mpi.h>

#include <vector>

#include "braid/comm/mpi/session.h"
#include "braid/comm/transport.h"

namespace braid::comm::mpi {

/// All ranks of the job, on an MPI communicator of their own. Making one is collective.
class Group final : public Transport {
 public:
  explicit Group(const Session& session);
  ~Group() override;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  int rank() const override { return session_.rank(); }
  int size() const override { return session_.size(); }
  void exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives) override;

  /// For parallel HDF5.
  MPI_Comm handle() const { return handle_; }

 private:
  const Session& session_;
  MPI_Comm handle_ = MPI_COMM_NULL;
  std::vector<MPI_Request> requests_;
};

}  // namespace braid::comm::mpi
