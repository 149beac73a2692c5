#include "braid/backend/cuda/tiling/attention.h"

#include "braid/base/error.h"

namespace braid::cuda {
namespace {

/// So many keys, over all heads and splits, make several blocks for each multiprocessor.
constexpr int64_t kEnoughKeys = 1 << 16;
/// The queries, over all its heads, that make a GQA split worth its own loads and stores.
constexpr int64_t kLeastQueriesInSplit = 256;
/// The numbers of rows, and offsets within a tile, are 32-bit numbers.
constexpr int64_t kMostTokens = 1 << 30;
constexpr int64_t kMostChannels = 1 << 23;

}  // namespace

std::string describe_attention(std::string_view kernel, const AttentionShape& shape, const Qkv& in,
                               const View& positions) {
  return fmt::format("{} of {} queries, {} of {} keys, {} and {} heads of {} and {}{}", kernel,
                     in.q.rows, shape.most_keys(), shape.seq_len, in.q.columns / shape.head_dim,
                     in.k.columns / shape.head_dim, shape.head_dim, shape.value_width(),
                     positions ? ", documents" : "");
}

AttentionBackwardLayout::AttentionBackwardLayout(const AttentionShape& shape, const Qkv& in,
                                                 WorkspaceAllocator& allocator) {
  if (in.k.size() == 0) return;
  summaries = allocator.matrix(DType::F32, in.q.size() / shape.head_dim, kQuerySummarySize);
  const int64_t group = in.q.columns / in.k.columns;
  const int64_t most_splits = std::min(group, group * shape.seq_len / kLeastQueriesInSplit);
  if (most_splits < 2) return;

  // More keys take fewer splits. The workspace is that of the worst case up to this many keys.
  const int64_t keys = in.k.size() / shape.head_dim;
  const int64_t channel_bytes = std::min(most_splits * keys, kEnoughKeys) * size_of(in.k.dtype);
  const Address dk = allocator.bytes(channel_bytes * shape.head_dim);
  const Address dv = allocator.bytes(channel_bytes * shape.value_width());
  splits = std::clamp<int64_t>(kEnoughKeys / keys, 1, most_splits);
  if (splits == 1) return;
  dk_splits = {dk, in.k.dtype, splits * in.k.rows, in.k.columns};
  dv_splits = {dv, in.v.dtype, splits * in.v.rows, in.v.columns};
}

int64_t attention_forward_workspace(const AttentionShape& shape, const Qkv& in, int /*threads*/) {
  const int64_t channels =
      std::max(in.q.columns, in.q.columns / shape.head_dim * shape.value_width());
  if (in.k.rows > kMostTokens || channels > kMostChannels) {
    throw InputError(
        "attention on a GPU takes at most {} tokens at once and {} channels, not {} and {}",
        kMostTokens, kMostChannels, in.k.rows, channels);
  }
  return 0;
}

int64_t attention_backward_workspace(const AttentionShape& shape, const Qkv& in, int /*threads*/) {
  return workspace_bytes_aligned<AttentionBackwardLayout>(kGpuAlignment, shape, in);
}

}  // namespace braid::cuda
