#include "braid/train/cpus.h"

#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <sstream>

#include "braid/comm/host.h"
#include "braid/comm/interfaces.h"
#include "braid/kernels/threads.h"

namespace braid::train {

namespace {

std::vector<size_t> own_cpus() {
  std::array<cpu_set_t, 8> mask{};  // One set holds 1,024 CPUs.
  ::sched_getaffinity(0, sizeof(mask), mask.data());
  std::vector<size_t> cpus;
  for (size_t cpu = 0; cpu < 8 * sizeof(mask); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

int threads_when_shared(int64_t ranks) {
  return static_cast<int>(
      std::clamp<int64_t>(std::ssize(own_cpus()) / ranks, 1, kernels::thread_count()));
}

std::vector<Affinity> gather_affinities(comm::Communicator& communicator) {
  const std::string own = fmt::format("{}\n{}", comm::host_name(), fmt::join(own_cpus(), " "));
  std::vector<Affinity> all;
  for (const std::string& text : comm::all_gather(communicator, own)) {
    std::istringstream lines(text);
    Affinity& affinity = all.emplace_back();
    std::getline(lines, affinity.host);
    affinity.cpus.assign(std::istream_iterator<int>(lines), {});
  }
  return all;
}

int fair_threads(const std::vector<Affinity>& all, int rank) {
  const Affinity& own = all.at(rank);
  const int64_t sharers = std::count_if(all.begin(), all.end(), [&](const Affinity& other) {
    return other.host == own.host &&
           std::find_first_of(own.cpus.begin(), own.cpus.end(), other.cpus.begin(),
                              other.cpus.end()) != own.cpus.end();
  });
  return static_cast<int>(
      std::max<int64_t>(1, std::ssize(own.cpus) / std::max<int64_t>(1, sharers)));
}

}  // namespace braid::train
