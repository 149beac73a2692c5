#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "braid/base/file.h"
#include "braid/comm/tcp/mesh.h"
#include "braid/train/replica.h"

namespace braid::train {

/// One line of metrics.jsonl.
struct Metrics {
  int64_t step = 0;
  StepResult result;
  double step_seconds = 0;
  double tokens_per_s = 0;
  int64_t tokens = 0;  ///< So far, like `flops`.
  double flops = 0;
  std::optional<double> valid_loss;
  int64_t sent_bytes = 0;      ///< In this step, by the rank that needs the most memory.
  comm::tcp::Traffic traffic;  ///< Of all ranks, since the job started.
};

/// status.json.
struct Status {
  std::string state;  ///< running, stopped, finished or failed.
  int64_t step = 0;
  int64_t peak_bytes = 0;
  std::string error;
  std::string processor;
  int ranks = 0;
  parallel::Options layout;
  int64_t threads = 0;
  int64_t parameters = 0;
  uint64_t data_fingerprint = 0;
};

/// Ranks that have failed may all write it at once.
void write_status(const std::filesystem::path& dir, const Status& status, int rank = 0);

/// Moves the files that a new run would overwrite into a new folder, and returns that if there were
/// any.
std::optional<std::filesystem::path> set_aside_earlier_run(const std::filesystem::path& dir);

/// A run's metrics.jsonl, open for appending.
class MetricsLog {
 public:
  /// Drops the lines after `step`: those steps are about to run again.
  MetricsLog(const std::filesystem::path& dir, int64_t step);

  void append(const Metrics& metrics) const;
  /// Whether the log ended, when it was opened, in this step, and without a validation loss.
  bool lacks_validation(int64_t step) const { return step > 0 && unvalidated_step_ == step; }
  /// To the last line.
  void add_validation(double loss) const;
  /// Call it before a checkpoint, which must never be ahead of the log.
  void sync() const { file_.sync(); }

 private:
  std::filesystem::path path_;
  File file_;
  int64_t unvalidated_step_ = 0;
};

}  // namespace braid::train
