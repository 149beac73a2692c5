#pragma once

#include <cstdint>

#include "braid/device/tuner.h"

namespace braid::cuda {

/// The shared memory that a block may have on every GPU from sm_80 on.
constexpr int kMostSharedBytes = 99 << 10;

/// Launches on the calling thread's LaunchScope. A failure is an Error that says `name`.
void launch_grid(const char* name, const void* kernel, int64_t blocks, int threads,
                 int64_t shared_bytes, void* arguments);

/// Launches the candidate that the calling thread's LaunchScope chooses.
void launch_chosen(const Candidates& candidates);

}  // namespace braid::cuda
