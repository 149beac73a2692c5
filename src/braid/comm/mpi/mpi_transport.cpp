#include "braid/comm/mpi/mpi_transport.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "braid/base/deadline.h"
#include "braid/base/range.h"
#include "braid/comm/failure.h"

// MPI's own errors keep their default handler, which prints the cause and ends the job.

namespace braid::comm::mpi {

MpiTransport::MpiTransport(const Session& session, double timeout_seconds, Waiting waiting)
    : session_(session), timeout_seconds_(timeout_seconds), waiting_(waiting) {
  MPI_Comm_dup(MPI_COMM_WORLD, &handle_);
}

MpiTransport::~MpiTransport() { MPI_Comm_free(&handle_); }

void MpiTransport::exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives,
                            const Work& meanwhile) {
  constexpr int64_t kMostBytes = int64_t{1} << 30;  // MPI's counts are ints.
  std::vector<std::pair<int, MPI_Request>> requests;
  requests.reserve(sends.size() + receives.size());
  const auto start = [&](const auto& messages, auto post) {
    for (const auto& message : messages) {
      for_blocks({0, std::ssize(message.bytes)}, kMostBytes, [&](Range piece) {
        post(message.bytes.data() + piece.begin, static_cast<int>(piece.size()), MPI_BYTE,
             message.peer, 0, handle_,
             &requests.emplace_back(message.peer, MPI_REQUEST_NULL).second);
      });
    }
  };
  // Sends first: a receive whose message is waiting may copy all of it before it returns.
  start(sends, MPI_Isend);
  start(receives, MPI_Irecv);
  if (meanwhile) meanwhile();

  // Small messages that take long are waiting for the peer to arrive, as an early receive does. To
  // spin meanwhile would take a core from computing. Large ones need the polling to make progress.
  constexpr size_t kSmallBytes = 1024;
  constexpr double kSpinSeconds = 1e-3;
  const auto is_small = [](const auto& message) { return message.bytes.size() <= kSmallBytes; };
  const bool are_small =
      std::ranges::all_of(sends, is_small) && std::ranges::all_of(receives, is_small);
  const double begun = now_seconds();
  Deadline deadline(timeout_seconds_);
  for (auto& [peer, request] : requests) {
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
      if (waiting_ == Waiting::Sleeps || (are_small && now_seconds() - begun > kSpinSeconds))
        std::this_thread::sleep_for(
            std::chrono::microseconds(waiting_ == Waiting::Sleeps ? 200 : 50));
      if (!deadline.has_passed()) continue;
      throw Failure(Cause::Timeout, "rank {} waited {} s for rank {} over MPI, in vain", rank(),
                    timeout_seconds_, peer);
    }
  }
}

}  // namespace braid::comm::mpi
