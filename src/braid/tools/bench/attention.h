#pragma once

#include <string>
#include <vector>

#include "braid/backend/backend.h"

namespace braid::bench {

struct AttentionSizes {
  int64_t sequences, seq_len, heads, kv_heads, head_dim;
  int64_t document_len;
  DType dtype;
};

struct AttentionTiming {
  std::string mask;
  double forward_seconds = 0;
  double backward_seconds = 0;

  double seconds() const { return forward_seconds + backward_seconds; }
};

/// Times both passes under each mask, in turn. The first mask is the causal one alone.
std::vector<AttentionTiming> bench_attention(const AttentionSizes& sizes, backend::Backend& backend,
                                             const kernels::Target& target, double least_seconds);

}  // namespace braid::bench
