#pragma once

#include "braid/run/run_lock.h"
#include "braid/tools/sweep/grid.h"
#include "braid/tools/sweep/process.h"
#include "braid/tools/sweep/room.h"

// Both ways to run a grid skip the runs that have finished or diverged, and resume the rest. The
// grid's folder must exist, and be locked.

namespace braid::sweep {

/// In the folder of a run whose latest attempt went to Slurm. It holds JOB, or JOB;CLUSTER.
constexpr const char* kSlurmJobFile = "slurm-job";

/// Starts the runs in their order, as the `room` allows, each by `mpirun` with -np and the command
/// appended. Returns false if a signal has stopped the sweep.
bool run_here(const Grid& grid, const Command& mpirun, Room room, run::RunLock& lock);

/// Submits a job for each run that has none, and a last job that writes the results. Throws if the
/// site's limit on submitted jobs leaves some out.
void submit_to_slurm(const Grid& grid);

/// How the names of a sweep's Slurm jobs begin. A run's goes on with the name of its folder.
std::string slurm_name_prefix(const std::filesystem::path& canonical_dir);

/// Whether the run has finished or diverged.
bool is_settled(const SweepRun& run);

/// Readies the run's folder for another job, and says so in its log.
void note_attempt(const SweepRun& run, const File& log);
/// Records the failure of a job that could not record it itself.
void note_failure(const SweepRun& run, const File& log, const std::string& error);

}  // namespace braid::sweep
