#pragma once

#include "braid/comm/collectives/collectives.h"
#include "braid/compiler/step_program.h"

namespace braid::plan {

/// What a rank sends in a training step. With expert ranks, it is an estimate at even load.
struct StepTraffic {
  int64_t sent_bytes = 0;
  comm::Crossing crossing;
};

StepTraffic traffic_in_step(const compiler::ParallelPlan& plan, const compiler::StepProgram& step);

}  // namespace braid::plan
