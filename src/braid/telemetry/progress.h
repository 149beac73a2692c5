#pragma once

#include <optional>
#include <string_view>

#include "braid/telemetry/metrics_log.h"

namespace braid::telemetry {

/// The validation loss and that of each source, as the log shows them.
std::string describe(const Validation& validation);

/// Shows a run's progress on standard output: as plain lines, and in a terminal also as a bar that
/// stays below them.
class Progress {
 public:
  /// This job takes the steps after `done`, up to `last`, of a run of `steps`.
  Progress(int64_t done, int64_t last, int64_t steps);
  ~Progress() { erase_bar(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(const Metrics& metrics);
  void say(std::string_view message);
  void warn(std::string_view message);

 private:
  void draw_bar(double fraction, std::string_view text, std::string_view more);
  void erase_bar();

  int64_t done_, last_, steps_;
  std::optional<int> columns_;
  double started_at_;
  double line_at_;
  double bar_at_ = 0;
  double rate_ = 0;  ///< Tokens per second, smoothed.
  bool bar_is_shown_ = false;
};

}  // namespace braid::telemetry
