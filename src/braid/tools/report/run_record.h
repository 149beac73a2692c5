#pragma once

#include <optional>

#include "braid/config/config.h"
#include "braid/run/manifest.h"
#include "braid/run/status.h"
#include "braid/telemetry/metrics.h"
#include "braid/telemetry/mixing_probe.h"

// What runs have left in their folders, or have written so far.

namespace braid::report {

struct RunRecord {
  run::Row row;
  std::string name;
  bool is_swept = false;
  std::string command;  ///< That of its sweep, if the sweep has recorded it.
  run::Status status;
  std::optional<Config> config;  ///< Present once a job has been started or submitted.
  /// The config's keys and `ranks`, without the keys that the run ignores or that only say where
  /// and when it writes.
  run::Values settings;
  run::Values starts;  ///< train.init and train.branch, as the run gave them.
  run::Values inputs;  ///< Digests of the files of some settings, where they are known.
  /// Each metric's values by step, with NaN where a step has none. "seconds" adds up the steps'
  /// times.
  std::map<std::string, std::vector<double>> metrics;
  std::vector<std::pair<double, telemetry::MixingMetrics>> mixing;  ///< Each with its step.
  /// Each with its step. Every list has an entry for each layer with experts.
  std::vector<std::pair<double, telemetry::ExpertLoads>> expert_loads;

  bool is_finished() const { return status.state == run::RunState::Finished; }
  bool has_steps() const { return !metrics.empty(); }
  /// The state's name, but "diverged" for a run that failed so.
  std::string state() const {
    return status.has_diverged ? "diverged" : std::string(name_of(status.state));
  }
  /// A finished run's validation loss if it has one, and else its last step's loss.
  std::optional<double> final_loss() const;
  std::optional<double> last(const std::string& metric) const;
  /// The median of a metric, without the first step, which is slow.
  std::optional<double> median(const std::string& metric) const;
};

RunRecord read_record(const std::filesystem::path& dir, run::Row row);

/// Reads a record for each row of a sweep.
std::vector<RunRecord> read_sweep(const std::filesystem::path& dir, const run::Manifest& manifest);

bool is_sweep(const std::filesystem::path& dir);

/// Each folder is a sweep's, a run's, or one that holds runs.
std::vector<RunRecord> read_records(const std::vector<std::filesystem::path>& dirs);

}  // namespace braid::report
