#pragma once

#include "braid/config/config.h"
#include "braid/data/blend.h"
#include "braid/data/skipped_batches.h"
#include "braid/train/resume_state.h"

namespace braid::train {

/// Where in the data each step of a job reads, given data.skip_steps.
class DataCursor {
 public:
  /// The arguments must outlive the cursor.
  DataCursor(const Config& config, const data::Blend& blend, const ResumeState& start)
      : config_(config), blend_(blend), start_(start), skipped_(config.data.skip_steps) {}

  /// The step's places in the blend.
  Range sequences_of(int64_t step) const;
  checkpoint::DataPosition position_after(int64_t step) const;
  /// What has been passed over, also before this job.
  std::vector<Range> skipped_tokens_after(int64_t step) const;
  /// The sequences of each source that have been trained on.
  std::vector<int64_t> source_sequences_after(int64_t step) const;
  /// The same in tokens, by name. Empty without a blend.
  std::map<std::string, int64_t> source_tokens_after(int64_t step) const;

 private:
  int64_t tokens_through(int64_t batch) const;

  const Config& config_;
  const data::Blend& blend_;
  const ResumeState& start_;
  data::SkippedBatches skipped_;
};

}  // namespace braid::train
