#include "braid/experiment/timing.h"

#include <algorithm>

#include "braid/base/units.h"

namespace braid::experiment {

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::vector<double> time_in_turn(const std::vector<std::function<void()>>& works, int least_rounds,
                                 double least_seconds) {
  for (const auto& work : works) work();
  std::vector<std::vector<double>> times(works.size());
  const double end = now_seconds() + least_seconds;
  for (int round = 0; round < least_rounds || now_seconds() < end; ++round) {
    for (size_t i = 0; i < works.size(); ++i) {
      const double start = now_seconds();
      works[i]();
      times[i].push_back(now_seconds() - start);
    }
  }
  std::vector<double> medians(times.size());
  std::transform(times.begin(), times.end(), medians.begin(), median);
  return medians;
}

}  // namespace braid::experiment
