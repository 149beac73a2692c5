#pragma once

#include "braid/checkpoint/store.h"
#include "braid/telemetry/spike_detector.h"
#include "braid/train/engine.h"

namespace braid::train {

/// Writes a run's checkpoints, asynchronously if the engine has room for a snapshot, and deletes
/// old ones. All ranks call `start` and `finish` together.
class Saver {
 public:
  /// All ranks give the first, and only rank 0 the rest. `run_dir` and `sync_log` run on another
  /// thread.
  struct Callbacks {
    std::function<void()> follow_folder;             ///< Brings the config's run.dir up to date.
    std::function<std::filesystem::path()> run_dir;  ///< Where the folder is at this moment.
    std::function<void()> sync_log;  ///< Ensures that no checkpoint is ahead of the log.
    std::function<void(int64_t step, const std::string& log_line)> on_saved;
  };

  /// `saved_step` is the step whose checkpoint the run's folder already holds, or 0.
  Saver(const Config& config, checkpoint::Store& store, Engine& engine,
        const telemetry::SpikeDetector& spikes, int64_t saved_step, Callbacks callbacks);

  /// The step of the last save that was started, or 0.
  int64_t saved_step() const { return step_; }
  bool is_due(int64_t step) const;
  /// Whether checkpoint.every_minutes have passed since the last save, by this rank's clock.
  bool is_overdue() const;

  /// Starts a save, unless the header's step is saved already, or the run saves no checkpoints.
  void start(const checkpoint::Header& header);
  /// Waits for the save in progress, if there is one.
  void finish();
  /// Deletes the checkpoints that the finished saves have superseded. Call it only when the newest
  /// is known to be healthy, or when no further step will tell. It spares those before spikes,
  /// and all while the steps are not finite.
  void prune();

 private:
  const Config& config_;
  checkpoint::Store& store_;
  Engine& engine_;
  const telemetry::SpikeDetector& spikes_;
  Callbacks callbacks_;
  int64_t step_;
  double started_at_;
  double paused_seconds_ = 0;
  bool has_saved_ = true;  // A save ended since the last pruning, perhaps in a killed job.
};

}  // namespace braid::train
