#pragma once

#include <string>
#include <vector>

#include "braid/comm/communicator.h"

namespace braid::train {

/// Where a rank may run.
struct Affinity {
  std::string host;
  std::vector<int> cpus;  ///< Ascending.
};

/// Every rank's, by rank. Collective.
std::vector<Affinity> gather_affinities(comm::Communicator& communicator);

/// The rank's CPUs, divided by the ranks that share them; at least one.
int fair_threads(const std::vector<Affinity>& all, int rank);

}  // namespace braid::train
