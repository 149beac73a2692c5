#include "braid/telemetry/spike_detector.h"

#include <cmath>
#include <limits>

#include "braid/base/median.h"

namespace braid::telemetry {
namespace {

constexpr size_t kFewestSteps = 8;       // Fewer have no median to trust,
constexpr size_t kFewestChanges = 16;    // and fewer than these no jitter.
constexpr double kJitters = 8;           // A spike rises by so many times the jitter,
constexpr double kLeastLossRise = 0.3;   // and by at least so many nats,
constexpr double kLeastNormFactor = 10;  // or in the norm by this factor.

/// The median change from one value to the next. Unlike a deviation, it hardly grows with a trend.
double jitter(const std::vector<double>& values) {
  std::vector<double> changes;
  for (size_t i = 1; i < values.size(); ++i) changes.push_back(std::abs(values[i] - values[i - 1]));
  return median(changes);
}

bool stands_out(double value, const std::vector<double>& recent, double least_rise) {
  return recent.size() >= kFewestChanges &&
         value - median(recent) > std::max(kJitters * jitter(recent), least_rise);
}

std::vector<double> logarithms(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  return values;
}

}  // namespace

SpikeDetector::SpikeDetector(double skip_above, int64_t keep_spikes,
                             checkpoint::SpikeHistory history)
    : skip_above_(skip_above), keep_spikes_(keep_spikes), history_(std::move(history)) {
  drop_surplus_checkpoints();
}

double SpikeDetector::most_norm() const {
  if (skip_above_ == 0) return INFINITY;
  if (history_.norms.size() < kFewestSteps) return std::numeric_limits<double>::max();
  return skip_above_ * median(history_.norms);
}

std::optional<SpikingStep> SpikeDetector::observe(int64_t step, const StepResult& result,
                                                  int64_t saved_step) {
  const bool is_finite = std::isfinite(result.loss) && std::isfinite(result.grad_norm);
  const bool spikes = !is_finite || result.is_skipped ||
                      stands_out(result.loss, history_.losses, kLeastLossRise) ||
                      stands_out(std::log(result.grad_norm), logarithms(history_.norms),
                                 std::log(kLeastNormFactor));
  const auto usual = [](const std::vector<double>& all) { return all.empty() ? 0 : median(all); };
  SpikingStep spiking{usual(history_.losses), usual(history_.norms)};
  history_.skipped_updates += result.is_skipped ? 1 : 0;
  history_.not_finite = is_finite ? 0 : history_.not_finite + 1;
  // A step without a counted target has neither a loss nor a gradient.
  if (is_finite && result.counted_tokens > 0 && result.grad_norm > 0) remember(result);
  if (saved_step != history_.saved)
    history_.saved_before = std::exchange(history_.saved, saved_step);
  if (!spikes) return std::nullopt;

  checkpoint::SpikeHistory::Spike& spike = history_.latest;
  if (spike.steps.empty() || step >= spike.steps.end + kCalmSteps) {
    spike = {{step, step}, saved_step, saved_step == step - 1 ? history_.saved_before : 0};
    if (saved_step > 0 && std::ranges::count(kept_steps(), saved_step) == 0)
      history_.kept.push_back({saved_step, spike.earlier, spiking.usual_loss});
    drop_surplus_checkpoints();
  }
  spike.steps.end = step + 1;
  spiking.is_first_update = !result.is_skipped && !std::exchange(spike.has_updated, true);
  return spiking;
}

std::vector<int64_t> SpikeDetector::kept_steps() const {
  std::vector<int64_t> steps;
  for (const auto& kept : history_.kept) {
    if (kept.earlier > 0) steps.push_back(kept.earlier);
    steps.push_back(kept.step);
  }
  return steps;
}

void SpikeDetector::remember(const StepResult& result) {
  const auto append = [](std::vector<double>& recent, double value) {
    recent.push_back(value);
    if (std::ssize(recent) > kWindow) recent.erase(recent.begin());
  };
  append(history_.losses, result.loss);
  append(history_.norms, result.grad_norm);
}

// The newest stays, and of the others those with the lowest loss. So the spikes of a run that has
// never recovered do not push out its last good checkpoint.
void SpikeDetector::drop_surplus_checkpoints() {
  std::vector<checkpoint::SpikeHistory::Kept>& kept = history_.kept;
  while (std::ssize(kept) > keep_spikes_) {
    kept.erase(std::ranges::max_element(kept.begin(), kept.end() - 1, {},
                                        &checkpoint::SpikeHistory::Kept::loss));
  }
}

}  // namespace braid::telemetry
