#pragma once

#include <string>
#include <vector>

#include "braid/config/config.h"

namespace braid::bench {

struct StepTiming {
  std::string what;  ///< A residual form, or "products" for the matmuls alone.
  double seconds = 0;
  double flops = 0;
  double peak_flops_per_s = 0;
};

/// Times, in turn and on one rank, a training step of the config's model as `plain`, `mhc`,
/// `mhc-shifted`, `mhc-lite` and `mhc` with `geglu`; and the matmuls with its attention, MLP and
/// head weights alone. Unless `only` is empty, it is the one form that is timed beside `plain`.
std::vector<StepTiming> bench_step(const Config& config, backend::Backend& backend, int rounds,
                                   const std::string& only = "");

/// What the tuner measures as a job of the config's model starts on one rank.
std::vector<Tuner::Timing> bench_tuning(const Config& config, backend::Backend& backend);

}  // namespace braid::bench
