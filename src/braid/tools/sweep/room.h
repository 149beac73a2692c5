#pragma once

#include <optional>

#include "braid/tools/sweep/grid.h"

namespace braid::sweep {

/// Decides which of a sweep's runs go side by side on this machine, and on which GPUs.
class Room {
 public:
  struct Seat {
    int64_t cpus = 0, bytes = 0;
    std::vector<std::string> gpus;  ///< For CUDA_VISIBLE_DEVICES. Empty leaves that alone.
  };

  /// `jobs` runs go at a time. If it is 0, as many go as the CPUs, the GPUs and the memory take,
  /// but only one if the runs differ in ranks or threads, since their speed is then the result.
  /// Unless `is_local`, the launcher may start ranks anywhere, so nothing is known to be free.
  Room(const Grid& grid, int jobs, bool is_local);

  /// Nothing if the run has to wait. A run always fits by itself.
  std::optional<Seat> take(const SweepRun& run);
  void give_back(const Seat& seat);

  /// How many runs like this one fit the empty room.
  int64_t capacity(const SweepRun& run) const;

 private:
  int64_t most_, taken_ = 0;
  Seat free_;
  bool has_gpus_ = false;  // Whether the runs get theirs from `free_`.
};

}  // namespace braid::sweep
