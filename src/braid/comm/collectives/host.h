#pragma once

#include <functional>
#include <string>
#include <vector>

#include "braid/base/error.h"
#include "braid/comm/collectives/communicator.h"

// Collectives on small host values. The communicator's stream must be idle.

namespace braid::comm {

/// Every rank's `text`, by rank.
std::vector<std::string> all_gather(Communicator& communicator, const std::string& text);

/// Every rank's `text`, end to end in a fixed order, on rank 0. The other ranks get nothing.
std::string concatenate_on_first(Communicator& communicator, std::string text);

/// Sends each rank its bytes, and returns those from all ranks, end to end.
std::vector<std::byte> all_to_all(Communicator& communicator,
                                  std::vector<std::vector<std::byte>> to);

/// Rank 0's `text`.
std::string broadcast(Communicator& communicator, const std::string& text);

/// Reduces element by element over the ranks. Sums of integers wrap.
std::vector<uint64_t> all_reduce(Communicator& communicator, std::vector<uint64_t> values,
                                 Reduction reduction = Reduction::Sum);

std::vector<double> sum_reals(Communicator& communicator, std::vector<double> values);

/// A failure that all ranks throw together, so they can end in good order and print it once.
class SharedError : public Error {
 public:
  SharedError(const std::string& message, int status) : Error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

/// Runs `work`, which must not communicate. If it throws on any rank, every rank throws the
/// SharedError of the lowest such rank.
void agree(Communicator& communicator, const std::function<void()>& work);

/// Like `agree`, but only rank 0 runs `work`.
void on_first_rank(Communicator& communicator, const std::function<void()>& work);

/// Gives all ranks what `look` returns on rank 0. Ranks' views of a network folder can differ.
std::string from_first_rank(Communicator& communicator, const std::function<std::string()>& look);

}  // namespace braid::comm
