#pragma once

#include <string>
#include <vector>

#include "braid/comm/collectives/communicator.h"

namespace braid::cluster {

/// Where a rank may run.
struct Affinity {
  std::string host;
  std::vector<int> cpus;  ///< In ascending order.
  int numa_nodes = 1;     ///< How many NUMA nodes the CPUs lie on.
};

/// Whether the calling thread may run on a CPU near the PCI device at `bus_id`, such as
/// 0000:3b:00.0. A device that the host does not list counts as near.
bool is_near_pci_device(const std::string& bus_id);

/// Returns every rank's affinity, by rank. All ranks call it together.
std::vector<Affinity> gather_affinities(comm::Communicator& communicator);

/// Each rank's node, named by the node's first rank.
std::vector<int> nodes_of(const std::vector<Affinity>& all);

/// As Config::ranks_per_node has it.
int64_t ranks_per_node(const std::vector<int>& nodes);

/// How many lower ranks are on the host of `rank`.
int local_rank(const std::vector<Affinity>& all, int rank);

/// The default of train.threads for a rank that shares this process's CPUs with `ranks` - 1 others.
int threads_when_shared(int64_t ranks);

/// The rank's CPUs, divided by the ranks that share them; at least one.
int fair_threads(const std::vector<Affinity>& all, int rank);

/// `fair_threads`, but no more than Slurm has given the rank, or than OMP_NUM_THREADS.
int default_threads(const std::vector<Affinity>& all, int rank);

/// Warns of the first rank whose `threads` crowd its CPUs on rank 0's host, and of the first rank
/// that spans NUMA nodes.
std::vector<std::string> warnings_about_cpus(const std::vector<Affinity>& all, int64_t threads);

}  // namespace braid::cluster
