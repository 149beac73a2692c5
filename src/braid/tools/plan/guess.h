#pragma once

#include "braid/config/parameter_counts.h"
#include "braid/tools/plan/machine.h"

namespace braid::plan {

/// A step's seconds by formulas alone, which is far quicker than a forecast, and good enough to say
/// which layouts deserve one.
double guess_step_seconds(const Config& config, int ranks, double flops_per_token,
                          const config::ParameterCounts& parameters, const Machine& machine);

}  // namespace braid::plan
