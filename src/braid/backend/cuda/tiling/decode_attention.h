#pragma once

#include "braid/backend/cuda/tiling/workspaces.h"

namespace braid::cuda {

/// The keys are cut into splits. A block leaves one head's softmax over one split, in a row of each
/// view. The rows go by head, and within a head by split.
struct DecodeAttentionLayout {
  static constexpr int kSplitKeys = 64;

  int64_t heads, splits;
  View y;  ///< The weighted sum of the values, which is not yet divided by `sums`.
  View maxima, sums;

  DecodeAttentionLayout(const AttentionShape& shape, const Qkv& in, WorkspaceAllocator& allocator);
};

}  // namespace braid::cuda
