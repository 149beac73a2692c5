#include "braid/cluster/affinity.h"

#include <fmt/ranges.h>
#include <hwloc.h>
#include <hwloc/linux.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <sstream>

#include "braid/backend/cpu/threads.h"
#include "braid/base/text.h"
#include "braid/comm/collectives/host.h"
#include "braid/comm/topology/interfaces.h"

namespace braid::cluster {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

/// This host as hwloc sees it, and the CPUs that the calling thread may run on.
struct HwlocTopology {
  explicit HwlocTopology(hwloc_type_filter_e pci_devices = HWLOC_TYPE_FILTER_KEEP_NONE) {
    hwloc_topology_t made = nullptr;
    if (hwloc_topology_init(&made) != 0) throw std::bad_alloc();
    handle.reset(made);
    // hwloc's x86 component would move this thread to every CPU in turn.
    hwloc_topology_set_components(made, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_type_filter(made, HWLOC_OBJ_PCI_DEVICE, pci_devices);
    // hwloc_get_cpubind would give all CPUs where the site caches its topology in HWLOC_XMLFILE.
    if (hwloc_topology_load(made) != 0 || hwloc_linux_get_tid_cpubind(made, 0, cpus.get()) != 0)
      throw Error("hwloc cannot describe this host: {}", std::strerror(errno));
  }

  std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> handle{nullptr,
                                                                            hwloc_topology_destroy};
  Bitmap cpus{hwloc_bitmap_alloc(), hwloc_bitmap_free};
};

/// Counts the ranks that may run on one of the CPUs of `own`, including `own` itself.
int64_t ranks_overlapping(const std::vector<Affinity>& all, const Affinity& own) {
  return std::count_if(all.begin(), all.end(), [&](const Affinity& other) {
    return other.host == own.host &&
           std::find_first_of(own.cpus.begin(), own.cpus.end(), other.cpus.begin(),
                              other.cpus.end()) != own.cpus.end();
  });
}

int64_t ranks_on_host(std::span<const Affinity> ranks, const std::string& host) {
  return std::ranges::count(ranks, host, &Affinity::host);
}

// The calling thread's affinity. A NUMA node of high-bandwidth memory has the same CPUs as the node
// beside it, and does not count again.
Affinity own_affinity() {
  const HwlocTopology topology;
  Affinity own{comm::host_name()};
  std::set<const hwloc_obj*> nodes;
  for (int cpu = -1; (cpu = hwloc_bitmap_next(topology.cpus.get(), cpu)) >= 0;) {
    own.cpus.push_back(cpu);
    const hwloc_obj* above = hwloc_get_pu_obj_by_os_index(topology.handle.get(), cpu);
    while (above != nullptr && above->memory_arity == 0) above = above->parent;
    if (above != nullptr) nodes.insert(above);
  }
  own.numa_nodes = static_cast<int>(nodes.size());
  return own;
}

}  // namespace

bool is_near_pci_device(const std::string& bus_id) {
  const HwlocTopology topology(HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_obj* device = hwloc_get_pcidev_by_busidstring(topology.handle.get(), bus_id.c_str());
  if (device == nullptr) return true;
  const hwloc_obj* near = hwloc_get_non_io_ancestor_obj(topology.handle.get(), device);
  return hwloc_bitmap_intersects(near->cpuset, topology.cpus.get()) != 0;
}

int threads_when_shared(int64_t ranks) {
  static const int64_t cpus = std::ssize(own_affinity().cpus);
  return static_cast<int>(std::clamp<int64_t>(cpus / ranks, 1, cpu::thread_count()));
}

std::vector<Affinity> gather_affinities(comm::Communicator& communicator) {
  const Affinity bound = own_affinity();
  const std::string own =
      fmt::format("{}\n{} {}", bound.host, bound.numa_nodes, fmt::join(bound.cpus, " "));
  std::vector<Affinity> all;
  for (const std::string& text : comm::all_gather(communicator, own)) {
    std::istringstream lines(text);
    Affinity& affinity = all.emplace_back();
    std::getline(lines, affinity.host);
    lines >> affinity.numa_nodes;
    affinity.cpus.assign(std::istream_iterator<int>(lines), {});
  }
  return all;
}

std::vector<int> nodes_of(const std::vector<Affinity>& all) {
  std::map<std::string, int> firsts;
  std::vector<int> nodes(all.size());
  for (int rank = 0; rank < std::ssize(all); ++rank)
    nodes[rank] = firsts.try_emplace(all[rank].host, rank).first->second;
  return nodes;
}

int64_t ranks_per_node(const std::vector<int>& nodes) {
  int64_t unit = 0;
  for (int64_t rank = 1; rank < std::ssize(nodes); ++rank) {
    if (nodes[rank] != nodes[rank - 1]) unit = std::gcd(unit, rank);
  }
  return unit;
}

int local_rank(const std::vector<Affinity>& all, int rank) {
  return static_cast<int>(ranks_on_host(std::span(all).first(rank), all[rank].host));
}

int fair_threads(const std::vector<Affinity>& all, int rank) {
  const Affinity& own = all.at(rank);
  return static_cast<int>(std::max<int64_t>(
      1, std::ssize(own.cpus) / std::max<int64_t>(1, ranks_overlapping(all, own))));
}

// Slurm binds tasks to their CPUs only at some sites.
int default_threads(const std::vector<Affinity>& all, int rank) {
  const int64_t neighbours = ranks_on_host(all, all[rank].host);
  const int64_t on_node = parse_integer(environment("SLURM_CPUS_ON_NODE")).value_or(INT32_MAX);
  const int64_t given =
      parse_integer(environment("SLURM_CPUS_PER_TASK")).value_or(on_node / neighbours);
  return static_cast<int>(
      std::clamp<int64_t>(given, 1, std::min(fair_threads(all, rank), cpu::thread_count())));
}

std::vector<std::string> warnings_about_cpus(const std::vector<Affinity>& all, int64_t threads) {
  std::vector<std::string> warnings;
  const auto crowded = std::find_if(all.begin(), all.end(), [&](const Affinity& own) {
    return own.host == all.front().host &&
           ranks_overlapping(all, own) * threads > std::ssize(own.cpus);
  });
  if (crowded != all.end()) {
    const int64_t overlapping = ranks_overlapping(all, *crowded);
    const std::string cpus = counted(std::ssize(crowded->cpus), "CPU");
    warnings.push_back(
        overlapping == 1
            ? fmt::format("train.threads is {}, but rank {} is bound to {}; with mpirun, "
                          "add --bind-to none",
                          threads, crowded - all.begin(), cpus)
            : fmt::format("{} ranks of {} overlap on {} of {}, and will slow one another",
                          overlapping, counted(threads, "thread"), cpus, crowded->host));
  }
  const auto spread =
      std::find_if(all.begin(), all.end(), [](const Affinity& own) { return own.numa_nodes > 1; });
  if (spread != all.end() && threads > 1) {
    warnings.push_back(
        fmt::format("rank {} spans {} NUMA nodes, so much of its memory is far away; start a rank "
                    "for each node, and bind it there",
                    spread - all.begin(), spread->numa_nodes));
  }
  return warnings;
}

}  // namespace braid::cluster
