#pragma once

#include "braid/backend/cuda/tiling/tilings.h"
#include "braid/backend/cuda/tiling/workspaces.h"

namespace braid::cuda {

/// A block takes whole rows, and each of its threads two vectors of a row if that is enough.
struct RmsNormTiling {
  static constexpr int kHeldVectors = 2;
  static constexpr int kMostThreads = 512;

  int threads;
  bool holds_rows;  ///< Whether a row fits in those vectors.

  explicit RmsNormTiling(const View& x);
};

/// Counts of backward blocks. Each takes consecutive rows, and leaves a partial sum of
/// d_norm_weight in f32.
Tilings<int64_t> rms_norm_backward_tilings(const View& x);

}  // namespace braid::cuda
