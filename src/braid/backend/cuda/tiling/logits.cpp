#include "braid/backend/cuda/tiling/logits.h"

namespace braid::cuda {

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
