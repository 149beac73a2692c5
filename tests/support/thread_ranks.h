#pragma once

#include <functional>

#include "braid/comm/collectives/communicator.h"

namespace braid::test {

/// Runs `body` for each rank, on a thread of its own.
void on_threads(int ranks, const std::function<void(int rank)>& body);

/// Transports that pass messages through memory. They check that every message is received.
std::vector<std::unique_ptr<comm::Transport>> memory_transports(int ranks);

/// Fails the test if the transport is used for other ranks than the `peers`.
std::unique_ptr<comm::Transport> only_to(std::vector<int> peers,
                                         std::unique_ptr<comm::Transport> transport);

/// Runs `body` on `ranks` threads, with communicators over `memory_transports`.
void on_thread_ranks(int ranks, const std::function<void(comm::Communicator&)>& body);

}  // namespace braid::test
