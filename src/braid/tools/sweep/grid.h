#pragma once

#include <set>

#include "braid/config/config.h"
#include "braid/config/parameter_counts.h"
#include "braid/run/inputs.h"
#include "braid/tools/sweep/sweep_file.h"

namespace braid::sweep {

/// What planning a run has found. Runs that differ only in seed or rate have the same.
struct RunFacts {
  config::ParameterCounts parameters;
  int64_t peak_bytes = 0;
  passes::Recompute recompute{};
  std::vector<std::string> warnings;  ///< What the run's log will warn of.
  uint64_t fingerprint = 0;           ///< As in status.json.
  int64_t valid_sequences = 0;
};

struct SweepRun : RunFacts {
  run::Row row;
  run::Identity identity;
  Config config;           ///< Valid unless the row has an error.
  run::Values slurm;       ///< The values of sbatch's options.
  bool is_repeat = false;  ///< An earlier point has the same run, and runs it.

  bool runs() const { return row.error.empty() && !is_repeat; }
};

struct Grid {
  std::filesystem::path dir;
  std::string title;
  std::vector<std::string> columns;
  std::vector<SweepRun> runs;
  bool is_weak = false;
  int shared_threads = 0;                ///< As in the manifest.
  bool has_several_rank_counts = false;  ///< With the rows of earlier sweeps.
  run::InputDigests digests;
  /// Folders of the first release whose runs would now compute something else.
  std::set<std::string> outdated;

  run::Manifest manifest() const;
  std::string name_of(const SweepRun& run) const {
    return run.row.name().empty() ? title : run.row.name();
  }
};

enum class Where : bool { Here, Slurm };

/// Resolves and plans every run, and opens its data; it writes nothing. A run's folder follows from
/// what the run computes, so the run keeps its folder when the sweep grows, and gets another if its
/// settings or its files change. A dry run does not read large files unless it has to.
/// Small runs get few threads, unless at most one run is to go `at_a_time`.
Grid make_grid(const SweepFile& sweep, const std::filesystem::path& dir, Where where,
               bool is_dry = false, int64_t at_a_time = INT32_MAX);

/// Gives the row the config's value for each of the columns that the run does not ignore.
void fill_cells(run::Row& row, const Config& config, const std::vector<std::string>& columns);

/// Whether runs with the same other settings have the same plan, whatever this key's value.
inline bool leaves_plan_alone(std::string_view key) {
  if (key == "optim.name" || key == "optim.z_loss" || key == "optim.lr_scale" ||
      key == "optim.no_decay")
    return false;
  return key == "train.seed" || key == "data.seed" || key.starts_with("optim.");
}

}  // namespace braid::sweep
