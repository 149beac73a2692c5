#include "braid/backend/cuda/tiling/decode_attention.h"

namespace braid::cuda {

DecodeAttentionLayout::DecodeAttentionLayout(const AttentionShape& shape, const Qkv& in,
                                             WorkspaceAllocator& allocator)
    : heads(in.q.columns / shape.head_dim),
      splits(ceil_div(visible_keys(shape, in).size(), kSplitKeys)),
      y(allocator.matrix(DType::F32, heads * splits, shape.value_width())),
      maxima(allocator.matrix(DType::F32, heads * splits, 1)),
      sums(allocator.matrix(DType::F32, heads * splits, 1)) {}

int64_t decode_attention_workspace(const AttentionShape& shape, const Qkv& in, int /*threads*/) {
  return workspace_bytes_aligned<DecodeAttentionLayout>(kGpuAlignment, shape, in);
}

}  // namespace braid::cuda
