#pragma once

#include "braid/checkpoint/format.h"
#include "braid/comm/collectives/communicator.h"

namespace braid::checkpoint {

/// A box of the tensor of one of the shards, with its numbers.
struct Piece {
  size_t tensor = 0;
  Box box;
  std::vector<float> values;
};

/// Parallel file systems want few, large writes. So a tensor whose shards are many short runs of
/// the file, as where it is split by columns, is first put together in blocks of whole rows. The
/// ranks take one block each in a round. All construct this, and call `assemble`, together.
class Aggregation {
 public:
  /// The shards lie in host memory, and must outlive the aggregation.
  Aggregation(comm::Communicator& communicator, std::span<const Shard> shards);

  /// If not, each rank writes its own shard of the tensor.
  bool covers(size_t tensor) const { return is_covered_[tensor]; }
  int64_t rounds() const { return ceil_div(std::ssize(blocks_), communicator_.size()); }
  /// This rank's block, if it has one in this round.
  std::optional<Piece> assemble(int64_t round);

 private:
  void append_own(const Piece& block, std::vector<std::byte>& bytes) const;

  comm::Communicator& communicator_;
  std::span<const Shard> shards_;
  std::vector<bool> is_covered_;
  std::vector<Piece> blocks_;  // Without their numbers.
};

}  // namespace braid::checkpoint
