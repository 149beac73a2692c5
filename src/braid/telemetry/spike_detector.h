#pragma once

#include "braid/checkpoint/history.h"
#include "braid/telemetry/metrics.h"

namespace braid::telemetry {

/// A step whose loss or gradient norm stands out.
struct SpikingStep {
  double usual_loss = 0, usual_norm = 0;  ///< The recent medians, or 0 if there are none.
  bool is_first_update = false;           ///< Of its spike.
};

/// Compares each step with the medians of those before it. Spiking steps count in those too, so a
/// level that has risen for good becomes the usual one. It is a function of the steps' results
/// alone, so all ranks decide alike.
class SpikeDetector {
 public:
  static constexpr int64_t kWindow = 64;
  /// So many calm steps end a spike.
  static constexpr int64_t kCalmSteps = 5;

  SpikeDetector(double skip_above, int64_t keep_spikes, checkpoint::SpikeHistory history = {});

  /// The largest gradient norm with which the next step makes an update.
  double most_norm() const;
  /// Takes each step in turn. `saved_step` is that of the run's last checkpoint, or 0.
  std::optional<SpikingStep> observe(int64_t step, const StepResult& result, int64_t saved_step);

  /// Whether so many steps in a row were not finite that skipping more is in vain.
  bool is_stuck() const { return history_.not_finite > kWindow / 2; }
  /// The steps of the checkpoints that rotation must spare.
  std::vector<int64_t> kept_steps() const;
  const checkpoint::SpikeHistory& history() const { return history_; }

 private:
  void remember(const StepResult& result);
  void drop_surplus_checkpoints();

  double skip_above_;
  int64_t keep_spikes_;
  checkpoint::SpikeHistory history_;
};

}  // namespace braid::telemetry
