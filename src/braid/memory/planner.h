#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "braid/base/range.h"

namespace braid::memory {

struct Buffer {
  int64_t bytes = 0;
  Range lifetime;
};

struct Plan {
  std::vector<int64_t> offsets;  ///< One for each buffer, a multiple of kAlignment.
  int64_t bytes = 0;
};

/// Places buffers in one arena so that no two that are alive together share a byte. Greedy: the
/// largest goes first, each to the lowest offset where it fits.
Plan plan_offsets(std::span<const Buffer> buffers);

}  // namespace braid::memory
