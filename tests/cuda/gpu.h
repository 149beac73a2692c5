#pragma once

#include "braid/check/trial.h"
#include "emulator/emulator.h"
#include "support/checks.h"

namespace braid::test {

using check::Trial;

/// Runs `work` on an emulated GPU, and returns what its kernels have done. If `sampled_blocks` is
/// not 0, only so many run at each end of a grid.
emulator::Counts on_gpu(const std::function<void(Trial&)>& work, int64_t sampled_blocks = 0,
                        size_t candidate = 0);

/// Each case must give the CPU's results on an emulated GPU. Returns the largest share of a
/// tolerance that they used.
double expect_cpus_results(const check::KernelCases& cases);

}  // namespace braid::test
