#include "braid/device/tuner.h"

#include <algorithm>

#include "braid/base/median.h"

namespace braid {
namespace {

constexpr int kRounds = 5;
/// The default stays unless another takes less than this share of its time, which noise seldom
/// does.
constexpr double kWorthChanging = 0.98;

/// The candidates take turns, since a GPU's clock drifts as it warms. An untimed round loads their
/// code, and tunes the problems inside them.
std::vector<double> median_seconds(Stream& stream, const Candidates& candidates) {
  const size_t count = candidates.names.size();
  for (size_t i = 0; i < count; ++i) candidates.launch(i);
  std::vector<EventPtr> events{stream.record()};
  for (size_t i = 0; i < kRounds * count; ++i) {
    candidates.launch(i % count);
    events.push_back(stream.record());
  }
  const Event& last = *events.back();
  last.synchronize();
  std::vector<std::vector<double>> times(count);
  for (size_t i = 0; i < kRounds * count; ++i)
    times[i % count].push_back(events[i + 1]->seconds(last) - events[i]->seconds(last));
  std::vector<double> medians(count);
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

}  // namespace

void Tuner::launch(Stream& stream, const Candidates& candidates) {
  candidates.launch(choose(stream, candidates));
}

size_t Tuner::choose(Stream& stream, const Candidates& candidates) {
  const std::span<const std::string> names = candidates.names;
  if (forced_ > 0 || names.size() == 1) return forced_ % names.size();
  if (const auto own = tuning_.find(machine_); own != tuning_.end()) {
    const auto choice = own->second.find(candidates.problem);
    const auto name =
        choice == own->second.end() ? names.end() : std::ranges::find(names, choice->second);
    if (name != names.end()) return name - names.begin();
  }
  if (!is_timing_) return 0;

  const std::vector<double> seconds = median_seconds(stream, candidates);
  const auto fastest = std::ranges::min_element(seconds);
  const size_t chosen = *fastest < kWorthChanging * seconds[0] ? fastest - seconds.begin() : 0;
  tuning_[machine_][candidates.problem] = names[chosen];
  timings_.push_back({candidates.problem, {names.begin(), names.end()}, seconds, chosen});
  return chosen;
}

void Tuner::adopt(const Tuning& tuning) {
  for (const auto& [machine, choices] : tuning) {
    for (const auto& [problem, name] : choices) tuning_[machine][problem] = name;
  }
}

}  // namespace braid
