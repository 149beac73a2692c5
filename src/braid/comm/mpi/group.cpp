#include "braid/comm/mpi/group.h"

#include "braid/base/range.h"

// MPI's own errors keep their default handler, which prints the cause and ends the job.

namespace braid::comm::mpi {

Group::Group(const Session& session) : session_(session) { MPI_Comm_dup(MPI_COMM_WORLD, &handle_); }

Group::~Group() { MPI_Comm_free(&handle_); }

void Group::exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives) {
  constexpr int64_t kMostBytes = int64_t{1} << 30;  // MPI's counts are ints.
  const auto start = [this](const auto& messages, auto post) {
    for (const auto& message : messages) {
      for_blocks({0, std::ssize(message.bytes)}, kMostBytes, [&](Range piece) {
        post(message.bytes.data() + piece.begin, static_cast<int>(piece.size()), MPI_BYTE,
             message.peer, 0, handle_, &requests_.emplace_back());
      });
    }
  };
  requests_.clear();
  start(receives, MPI_Irecv);
  start(sends, MPI_Isend);
  MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
}

}  // namespace braid::comm::mpi
