#pragma once

#include "braid/tools/status/standing.h"

namespace braid::status {

/// Where a run stands, or all the runs of a sweep.
struct Overview {
  std::filesystem::path dir;
  std::vector<Standing> runs;
  std::optional<Job> sweep;  ///< The process of `braid sweep`, if the folder is a sweep's.
  double seconds_left = 0;   ///< For a sweep, as far as its runs have an estimate.
  int64_t without_estimate = 0;

  bool is_alive() const;
  bool may_go_on() const;
};

/// Changes nothing, and takes no lock. A folder of another kind is an InputError.
Overview read_overview(const std::filesystem::path& dir, SlurmQueue& queue);

}  // namespace braid::status
