#pragma once

#include "braid/kernels/attention.h"
#include "braid/kernels/decode_attention.h"
#include "braid/kernels/elementwise.h"
#include "braid/kernels/embedding.h"
#include "braid/kernels/fused.h"
#include "braid/kernels/logits.h"
#include "braid/kernels/matmul.h"
#include "braid/kernels/mhc.h"
#include "braid/kernels/optimizers.h"
#include "braid/kernels/rms_norm.h"
#include "braid/kernels/routing.h"
#include "braid/kernels/sums.h"

// What a back end must compute. The headers above give each kernel's type and meaning.
//
// A kernel is called from within Stream::launch, and runs on that stream. Its operands may have no
// rows, and a view without columns is absent. Its bits depend on nothing but its operands, their
// alignment, and the hardware.

#define BRAID_KERNELS(X)                                \
  X(Fill, fill)                                         \
  X(FillValues, fill_values)                            \
  X(Copy, copy)                                         \
  X(Matmul, matmul)                                     \
  X(EmbeddingForward, embedding_forward)                \
  X(EmbeddingBackward, embedding_backward)              \
  X(RmsNormForward, rms_norm_forward)                   \
  X(RmsNormBackward, rms_norm_backward)                 \
  X(RopeTable, rope_table)                              \
  X(ApplyRope, apply_rope)                              \
  X(AttentionForward, attention_forward)                \
  X(AttentionBackward, attention_backward)              \
  X(DecodeAttention, decode_attention)                  \
  X(TopK, top_k)                                        \
  X(ListRouted, list_routed)                            \
  X(GatherRows, gather_rows)                            \
  X(ScatterAddRows, scatter_add_rows)                   \
  X(Download, download)                                 \
  X(MhcForward, mhc_forward)                            \
  X(MhcBackward, mhc_backward)                          \
  X(StreamSimilarity, stream_similarity)                \
  X(LogitStatisticsForward, logit_statistics_forward)   \
  X(LogitStatisticsBackward, logit_statistics_backward) \
  X(LogitStatisticsBoth, logit_statistics_both)         \
  X(PlaceColumn, place_column)                          \
  X(TakeColumn, take_column)                            \
  X(LogsumexpForward, logsumexp_forward)                \
  X(LogsumexpBackward, logsumexp_backward)              \
  X(fused::RunFused, run_fused)                         \
  X(fused::ReduceRows, reduce_rows)                     \
  X(AddToTotal, add_to_total)                           \
  X(AddExactly, add_exactly)                            \
  X(ReadExactSum, read_exact_sum)                       \
  X(AddToExactTotal, add_to_exact_total)                \
  X(ReadExactTotal, read_exact_total)                   \
  X(AdamW, adamw)                                       \
  X(NesterovMomentum, nesterov_momentum)                \
  X(Normalize, normalize)                               \
  X(ScaleAdd, scale_add)

// The bytes of scratch memory that a kernel needs. They are formulas of shapes, which never shrink
// as the tokens grow, and need no device.
#define BRAID_WORKSPACES(X)                                    \
  X(MatmulWorkspace, matmul_workspace)                         \
  X(EmbeddingBackwardWorkspace, embedding_backward_workspace)  \
  X(RmsNormBackwardWorkspace, rms_norm_backward_workspace)     \
  X(AttentionForwardWorkspace, attention_forward_workspace)    \
  X(AttentionBackwardWorkspace, attention_backward_workspace)  \
  X(DecodeAttentionWorkspace, decode_attention_workspace)      \
  X(MhcForwardWorkspace, mhc_forward_workspace)                \
  X(MhcBackwardWorkspace, mhc_backward_workspace)              \
  X(LogitStatisticsWorkspace, logit_statistics_workspace)      \
  X(LogitStatisticsWorkspace, logit_statistics_both_workspace) \
  X(fused::FusedWorkspace, fused_workspace)                    \
  X(AddToTotalWorkspace, add_to_total_workspace)

// With the two lists, a back end declares its functions and fills its tables, so one that lacks a
// kernel does not link.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define BRAID_DECLARE(Type, name) ::braid::kernels::Type name;
#define BRAID_ENTRY(Type, name) &name,
#define BRAID_FIELD(Type, name) Type* name;
// NOLINTEND(bugprone-macro-parentheses)

namespace braid::kernels {

struct Kernels {
  BRAID_KERNELS(BRAID_FIELD)
};

struct Workspaces {
  BRAID_WORKSPACES(BRAID_FIELD)
};

}  // namespace braid::kernels
