#pragma once

#include <functional>

#include "braid/comm/communicator.h"

namespace braid::test {

/// Runs `body` on `ranks` threads, whose communicators pass messages through memory.
void on_thread_ranks(int ranks, const std::function<void(comm::Communicator&)>& body,
                     int64_t staging_bytes = comm::Communicator::kDefaultStagingBytes);

}  // namespace braid::test
