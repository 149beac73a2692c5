#pragma once

#include <string>
#include <vector>

#include "braid/base/range.h"
#include "braid/device/tuner.h"

namespace braid::checkpoint {

/// What a run remembers of spikes. telemetry::SpikeDetector keeps it.
struct SpikeHistory {
  /// Spiking steps that lie close together.
  struct Spike {
    Range steps;
    int64_t checkpoint = 0;  ///< The step of the run's last checkpoint before them, or 0.
    /// The one before it, or 0. A bad update shows a step later, so the last may hold the harm.
    int64_t earlier = 0;
    bool has_updated = false;  ///< optim.skip_above has let one of them through.
  };
  /// A checkpoint that rotation spares.
  struct Kept {
    int64_t step = 0;
    int64_t earlier = 0;  ///< As its spike's.
    double loss = 0;      ///< The median before its spike.
  };

  std::vector<double> losses, norms;  ///< Of the latest steps, oldest first.
  int64_t skipped_updates = 0;
  int64_t not_finite = 0;               ///< How many of the latest steps in a row were not finite.
  int64_t saved = 0, saved_before = 0;  ///< The steps of the last two checkpoints.
  Spike latest;
  std::vector<Kept> kept;
};

/// What later steps depend on, besides the tensors, the config and the place in the data.
struct History {
  int64_t schedule_origin = 0;        ///< The warm-up and the schedule take the steps after it.
  std::vector<Range> skipped_tokens;  ///< The places in the data that were passed over.
  SpikeHistory spikes;
  Tuning tuning;
};

/// JSON, which reads back bit for bit.
std::string to_text(const History& history);
/// Throws hdf5::Corrupt for any other text.
History parse_history(const std::string& text);

}  // namespace braid::checkpoint
