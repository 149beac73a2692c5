#pragma once

#include "braid/kernels/table.h"
#include "braid/kernels/workspace_allocator.h"

// This folder says how the CUDA kernels cut up their work, and so how much scratch memory they
// need. It is plain C++, which is part of every build, so that a job can be planned without CUDA.
// No default tiling depends on the GPU, and a workspace holds every candidate's.

namespace braid::cuda {

using namespace kernels;

/// The alignment that cudaMalloc gives, and that cuBLASLt's fastest kernels want.
constexpr int64_t kGpuAlignment = 256;

/// One block of a total adds up this many vectors of f32, or as many single elements.
constexpr int64_t kTotalBlockItems = 4096;

BRAID_WORKSPACES(BRAID_DECLARE)

}  // namespace braid::cuda
