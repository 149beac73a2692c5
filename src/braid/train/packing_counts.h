#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "braid/comm/collectives/communicator.h"
#include "braid/data/packing.h"

// Whole packing must count its windows before the first step. The ranks share that work, and the
// run keeps the result.

namespace braid::train {

/// By a hash of all that a count depends on, the data's fingerprint among it.
using PackingCounts = std::map<std::string, data::PackingCount>;

/// Empty unless the run has a checkpoint, and counts that can be read.
PackingCounts kept_packing(const std::filesystem::path& run_dir);
void keep_packing(const std::filesystem::path& run_dir, const PackingCounts& counts);

/// Gives every rank the counts that the run has kept, and the others joined from each rank's
/// `count_share(kept)`.
PackingCounts gather_packing(const std::filesystem::path& run_dir, comm::Communicator& world,
                             const std::function<PackingCounts(const PackingCounts&)>& count_share);

}  // namespace braid::train
