#pragma once

#include "braid/backend/cuda/tiling/tilings.h"
#include "braid/backend/cuda/tiling/workspaces.h"

namespace braid::cuda {

/// Logits exist for at most so many tokens and vocabulary entries at a time, which is 128 MiB. Each
/// matmul of a chunk fills a GPU, and is long enough to hide the traffic of adding to dx or d_head.
constexpr int64_t kLogitChunkTokens = 4096;
constexpr int64_t kLogitChunkVocab = 8192;

struct LogitChunk {
  int64_t tokens, vocab;
};
/// The smaller chunks' logits stay in the L2 cache, at the price of smaller matmuls.
Tilings<LogitChunk> logit_tilings(std::string_view pass, const LogitInputs& in);

/// The workspace for the largest chunk.
struct LogitChunkLayout {
  View logits;
  View d_logits;  ///< In the dtype of x. In f32, they replace the logits.
  View dx_sums;   ///< dx in f32. Absent if dx is in f32 itself.
  Address matmul_scratch;

  LogitChunkLayout(const LogitInputs& in, WorkspaceAllocator& allocator);
};

}  // namespace braid::cuda
