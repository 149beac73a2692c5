#pragma once

#include <vector>

#include "braid/compiler/batch_inputs.h"
#include "braid/compiler/parallel_plan.h"
#include "braid/compiler/update.h"
#include "braid/executor/program.h"

namespace braid::compiler {

/// One rank's compiled training step.
struct StepProgram {
  int rank = 0;
  passes::Recompute recompute{};
  executor::Program program;
  std::vector<OwnedParameter> parameters;  ///< Every rank lists all parameters, in one order.
  BatchInputs inputs;
  graph::ValueId totals{};  ///< The losses and squared gradient norm, which ops::StepSums totals.
  graph::ValueId expert_loads = graph::kAbsent;  ///< As LoadBalance::loads gives them.

  int64_t snapshot_bytes = 0;  ///< The size of the rank's primary shards of weights and state.
  bool has_snapshot = false;   ///< A snapshot is the last block, or for a GPU pinned memory.

  int64_t parameter_count() const;
  void add_snapshot();
};

/// Builds the rank's part of the forward pass, the backward pass and the update, and orders their
/// streams, but plans no memory. It needs no other rank, and allocates no tensor.
StepProgram sketch_step_program(const ParallelPlan& plan, int rank, passes::Recompute recompute);

/// Sketches the rank's program, and plans its memory.
StepProgram build_step_program(const ParallelPlan& plan, int rank,
                               passes::Recompute recompute = passes::Recompute::None);

}  // namespace braid::compiler
