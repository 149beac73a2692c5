#pragma once

#include <filesystem>
#include <optional>

namespace braid::status {

/// What the end of a run's metrics.jsonl says.
struct LastSteps {
  int64_t step = 0;
  std::optional<double> loss;  ///< The last that is finite.
  int64_t skipped = 0;         ///< How many of the last steps in a row made no update.
  std::optional<double> valid_loss;
  std::optional<int64_t> valid_step;
  std::optional<double> step_seconds, tokens_per_s;  ///< Medians.
};

/// Reads backwards, and looks for a validation among the last `validation_period` steps. Lines that
/// are torn, or are a user's, are passed over.
LastSteps read_last_steps(const std::filesystem::path& file, int64_t validation_period);

}  // namespace braid::status
