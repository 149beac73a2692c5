#pragma once

#include <string>

#include "braid/backend/cuda/tiling/workspaces.h"

namespace braid::cuda {

/// What the backward pass needs of each query in each head, in 16 bytes: the base-2 logarithm of
/// its softmax's denominator, the dot product of its y and dy, its reach as an integer, and a zero.
constexpr int kQuerySummarySize = 4;

/// The tuner's name for a kernel's problem.
std::string describe_attention(std::string_view kernel, const AttentionShape& shape, const Qkv& in,
                               const View& positions);

/// A block sums the gradients of its keys over the query heads of their GQA group. Where that would
/// leave a GPU with few blocks and long loops, each group is cut into `splits`, whose gradients are
/// added up afterwards.
struct AttentionBackwardLayout {
  View summaries;  ///< [heads * tokens, kQuerySummarySize]
  int64_t splits = 1;
  View dk_splits, dv_splits;  ///< [splits * all tokens, columns of k or v]. Absent with one split.

  AttentionBackwardLayout(const AttentionShape& shape, const Qkv& in,
                          WorkspaceAllocator& allocator);
};

}  // namespace braid::cuda
