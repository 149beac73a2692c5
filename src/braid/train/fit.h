#pragma once

#include "braid/train/step_program.h"

namespace braid::train {

/// The program of the first of the ranks that need the most memory.
StepProgram fullest_step_program(const Blueprint& blueprint, passes::Recompute recompute);

/// memory.recompute, with auto resolved. If the fullest rank cannot keep memory.limit, it throws an
/// InputError with the settings that would.
passes::Recompute fit_recompute(const Blueprint& blueprint);

}  // namespace braid::train
