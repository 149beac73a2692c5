#include "braid/backend/cuda/tiling/logits.h"

#include <fmt/format.h>

namespace braid::cuda {

Tilings<LogitChunk> logit_tilings(std::string_view pass, const LogitInputs& in) {
  Tilings<LogitChunk> tilings{fmt::format("logits {} of {} x {} by {}, {}", pass, in.x.rows,
                                          in.x.columns, in.head.rows, name_of(in.x.dtype))};
  for (const auto& [tokens, vocab] : {std::pair(1, 1), {1, 2}, {1, 4}, {2, 2}, {2, 4}}) {
    const LogitChunk chunk{kLogitChunkTokens / tokens, kLogitChunkVocab / vocab};
    tilings.add(chunk, fmt::format("chunks of {} x {}", std::min(chunk.tokens, in.x.rows),
                                   std::min(chunk.vocab, in.head.rows)));
  }
  return tilings;
}

LogitChunkLayout::LogitChunkLayout(const LogitInputs& in, WorkspaceAllocator& allocator) {
  const View x = in.x.slice({0, std::min(in.x.rows, kLogitChunkTokens)});
  const View head = in.head.slice({0, std::min(in.head.rows, kLogitChunkVocab)});
  d_logits = logits = allocator.matrix(DType::F32, x.rows, head.rows);
  if (x.dtype != DType::F32) {
    d_logits = allocator.matrix(x.dtype, x.rows, head.rows);
    dx_sums = allocator.matrix(DType::F32, x.rows, x.columns);
  }
  const View dx{{}, DType::F32, x.rows, x.columns};
  const View d_head{{}, DType::F32, head.rows, head.columns};
  matmul_scratch = allocator.bytes(
      std::max({matmul_workspace(x, head, logits), matmul_workspace(d_logits, head, dx),
                matmul_workspace(d_logits, x, d_head)}));
}

int64_t logit_statistics_both_workspace(const LogitInputs& in) {
  return logit_statistics_workspace(in);
}

int64_t logit_statistics_workspace(const LogitInputs& in) {
  return workspace_bytes_aligned<LogitChunkLayout>(kGpuAlignment, in);
}

}  // namespace braid::cuda
