#pragma once

#include "braid/train/step_program.h"

namespace braid::train {

/// The rank's program, with memory.recompute = auto resolved. If the fullest rank's cannot keep
/// memory.limit, it throws an InputError with the settings that would.
StepProgram fit_step_program(const Config& config, parallel::DataRank place);

}  // namespace braid::train
