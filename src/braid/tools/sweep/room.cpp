#include "braid/tools/sweep/room.h"

#include <unistd.h>

#include <fstream>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/cluster/affinity.h"
#include "braid/tools/sweep/process.h"

namespace braid::sweep {
namespace {

bool needs_gpus(const SweepRun& run) {
  return run.runs() && run.config.train.device == backend::DeviceKind::Cuda;
}

/// Opening CUDA to ask would keep memory on a GPU for as long as the sweep runs.
std::vector<std::string> visible_gpus() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) return split_text(visible, ',');
  try {
    return split_text(output_of({"nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"}), '\n');
  } catch (const Error&) {
    return {};
  }
}

bool compares_hardware(const Grid& grid) {
  std::set<std::pair<int, int64_t>> kinds;
  for (const SweepRun& run : grid.runs) {
    if (run.runs()) kinds.emplace(run.row.ranks, run.config.train.threads);
  }
  return kinds.size() > 1 || grid.has_several_rank_counts;
}

/// The machine's, or the container's if that is less.
int64_t memory_bytes() {
  std::string limit;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  return std::min<int64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE),
                           parse_integer(limit).value_or(INT64_MAX));
}

}  // namespace

Room::Room(const Grid& grid, int jobs, bool is_local)
    : most_(jobs > 0                               ? jobs
            : is_local && !compares_hardware(grid) ? std::ssize(grid.runs)
                                                   : 1),
      free_{INT32_MAX, INT64_MAX} {
  if (jobs == 0) {
    free_.cpus = cluster::threads_when_shared(1);
    free_.bytes = memory_bytes() / 2;
  }
  if (most_ == 1 || !is_local || std::ranges::none_of(grid.runs, needs_gpus)) return;
  free_.gpus = visible_gpus();
  has_gpus_ = !free_.gpus.empty();
  if (!has_gpus_) most_ = 1;
}

std::optional<Room::Seat> Room::take(const SweepRun& run) {
  constexpr int64_t kBesidePlan = int64_t{128} << 20;
  const int64_t ranks = run.row.ranks;
  Seat seat{ranks * run.config.train.threads, ranks * (run.peak_bytes + kBesidePlan)};
  if (needs_gpus(run)) seat = {1, ranks * kBesidePlan};
  const int64_t gpus = needs_gpus(run) && has_gpus_ ? ranks : 0;
  const bool fits = taken_ < most_ && seat.cpus <= free_.cpus && seat.bytes <= free_.bytes &&
                    gpus <= std::ssize(free_.gpus);
  if (!fits && taken_ > 0) return std::nullopt;
  // A run that does not fit takes the whole room, and shares the GPUs as it would without a sweep.
  if (!fits) seat.cpus = INT32_MAX;
  seat.gpus.assign(free_.gpus.begin(), free_.gpus.begin() + (fits ? gpus : 0));
  free_.gpus.erase(free_.gpus.begin(), free_.gpus.begin() + std::ssize(seat.gpus));
  free_.cpus -= seat.cpus;
  free_.bytes -= seat.bytes;
  ++taken_;
  return seat;
}

void Room::give_back(const Seat& seat) {
  free_.gpus.insert(free_.gpus.end(), seat.gpus.begin(), seat.gpus.end());
  free_.cpus += seat.cpus;
  free_.bytes += seat.bytes;
  --taken_;
}

int64_t Room::capacity(const SweepRun& run) const {
  Room room = *this;
  while (room.take(run)) continue;
  return room.taken_;
}

}  // namespace braid::sweep
