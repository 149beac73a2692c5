#pragma once

#include <string>
#include <utility>
#include <vector>

#include "braid/config/parameter_counts.h"
#include "braid/tools/plan/traffic.h"

namespace braid::plan {

using NamedBytes = std::vector<std::pair<std::string, int64_t>>;

/// What a step's program will cost its rank.
struct DryRun {
  config::ParameterCounts parameters;
  double flops_per_step = 0;           ///< The total of all ranks, as in the metrics.
  double replayed_flops_per_step = 0;  ///< Recomputed FLOPs, if all ranks are like this one.
  int64_t peak_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t arena_lower_bound_bytes = 0;
  StepTraffic traffic;
  int64_t checkpoint_bytes = 0;  ///< Its tensors, without the metadata.
  NamedBytes by_purpose;  ///< The parts of `peak_bytes`. The arena is divided as at its peak.
  NamedBytes largest;     ///< The few largest tensors.
  /// A GPU rank's further memory: `collective_scratch` on the GPU, `pinned_snapshot` on the host.
  NamedBytes outside_peak;
};

/// What the arena holds during one instruction, in all its places.
struct ArenaUsage {
  graph::Segment segment{};
  int64_t activation_bytes = 0;
  int64_t workspace_bytes = 0;
};

/// Returns a moment for each instruction, through the segments of a training step, each once.
std::vector<ArenaUsage> arena_over_step(const executor::Program& program);

DryRun describe(const compiler::ParallelPlan& plan, const compiler::StepProgram& step);

}  // namespace braid::plan
