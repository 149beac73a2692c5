#pragma once

#include "braid/compiler/optimizer.h"
#include "braid/optim/muon.h"

// Muon needs whole matrices, which ZeRO and tensor parallelism have cut up. So each matrix gets one
// owner, to which its holders send the pieces in their primary shards. That goes in rounds of a few
// buckets, which bounds the memory, and lets one round travel while another is orthogonalised.

namespace braid::compiler {

/// One rank's part in a round.
struct MuonRound {
  std::vector<const TrainedBucket*> buckets;
  std::vector<optim::ShardPiece> held;  ///< In the primary shards of `buckets`.
  std::vector<optim::PackedMatrix> matrices;
  /// By rank of the group: the elements that go there, and those that come from there.
  std::vector<Range> to_owners, from_holders;
  /// The most elements that any rank holds, and owns, so that the ranks' memory plans agree.
  int64_t held_room = 0, owned_room = 0;
};

/// Gives each of the `costs`, from the highest down, to the rank with the least of `loads` so far.
std::vector<int> assign_owners(const std::vector<int64_t>& costs, std::vector<int64_t>& loads);

/// The primary shards of the process group of this `kind` must cover the buckets' matrices.
std::vector<MuonRound> plan_muon_rounds(const std::vector<const TrainedBucket*>& buckets,
                                        parallel::GroupKind kind, const UpdateInputs& in);

}  // namespace braid::compiler
