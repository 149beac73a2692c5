// The output head's statistics, one chunk of tokens and vocabulary entries at a time.
//
// A matmul writes a chunk's logits in f32, and a warp reads each token's row once. In the forward
// pass it extends the token's logsumexp. In the backward pass it turns the logits into their
// gradient, in the dtype of x, which two more matmuls add to dx and d_head. Every chunk has a
// multiple of 8 vocabulary entries, and so aligned rows, except for one that holds the last few
// vocabulary entries.

#include "braid/backend/cuda/tiling/logits.h"

#include <cfloat>

#include "braid/backend/cuda/kernels/kernel_call.h"
#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/kernels/vectors.h"

namespace braid::cuda {
namespace {

constexpr int kRowsInBlock = 4;
constexpr int kThreads = kRowsInBlock * kWarpSize;
constexpr int kAlignedVocab = kVectorSize<Bf16>;
/// The vectors that a lane loads before it uses any.
constexpr int kBatch = 4;

struct Chunk {
  const float* logits;
  const int32_t* targets;
  int64_t first_token_id;
  int tokens;
  int vocab;

  BRAID_DEVICE const float* row(int64_t token) const { return logits + token * vocab; }

  /// The column of a token's target logit, or -1 if the chunk lacks it.
  BRAID_DEVICE int target_column(int64_t token) const {
    const int64_t column = targets[token] - first_token_id;
    return column >= 0 && column < vocab ? static_cast<int>(column) : -1;
  }

  /// Loads vectors from column `first` on, a warp's width apart, and -infinity beyond the row.
  template <int kCount>
  BRAID_DEVICE void load_batch(float (&batch)[kBatch][kCount], int64_t token, int first) const {
    BRAID_UNROLL
    for (int b = 0; b < kBatch; ++b) {
      const int column = first + b * kWarpSize * kCount;
      BRAID_UNROLL
      for (float& logit : batch[b]) logit = -INFINITY;
      if (column < vocab) load(batch[b], row(token) + column);
    }
  }
};

BRAID_DEVICE int64_t own_token() { return block_index() * kRowsInBlock + warp_index(); }
BRAID_DEVICE float fast_exp(float x) { return fast_exp2(x * kLog2E); }

struct LogsumexpArgs {
  Chunk chunk;
  float* logsumexp;
  float* target_logits;
};

/// A NaN never becomes the maximum, but it enters the sum.
template <int kCount>
__global__ void __launch_bounds__(kThreads)
    logit_logsumexp_kernel(const __grid_constant__ LogsumexpArgs args) {
  const Chunk& chunk = args.chunk;
  const int64_t token = own_token();
  if (token >= chunk.tokens) return;

  float lane_max = -FLT_MAX;
  float sum = 0;
  for (int first = lane_index() * kCount; first < chunk.vocab;
       first += kBatch * kWarpSize * kCount) {
    float batch[kBatch][kCount];
    chunk.load_batch(batch, token, first);
    const float old_max = lane_max;
    BRAID_UNROLL
    for (int i = 0; i < kBatch * kCount; ++i)
      lane_max = fmaxf(lane_max, batch[i / kCount][i % kCount]);
    sum *= fast_exp(old_max - lane_max);
    BRAID_UNROLL
    for (int i = 0; i < kBatch * kCount; ++i)
      sum += fast_exp(batch[i / kCount][i % kCount] - lane_max);
  }
  const float row_max = warp_max(lane_max);
  sum = warp_sum(sum * fast_exp(lane_max - row_max));
  if (lane_index() > 0) return;

  const float earlier = args.logsumexp[token];
  const float top = fmaxf(earlier, row_max);
  args.logsumexp[token] = top + logf(sum * expf(row_max - top) + expf(earlier - top));
  const int target = chunk.target_column(token);
  if (target >= 0) args.target_logits[token] = chunk.row(token)[target];
}

template <class T>
struct GradientArgs {
  Chunk chunk;
  const float* logsumexp;
  const float* d_logsumexp;
  const float* d_target_logits;
  T* d_logits;  ///< May lie in the memory of the logits.
};

template <class T, int kCount>
__global__ void __launch_bounds__(kThreads)
    logit_gradients_kernel(const __grid_constant__ GradientArgs<T> args) {
  const Chunk& chunk = args.chunk;
  const int64_t token = own_token();
  if (token >= chunk.tokens || lane_index() * kCount >= chunk.vocab) return;
  const float logsumexp = args.logsumexp[token];
  const float d_logsumexp = args.d_logsumexp[token];
  const float d_target_logits = args.d_target_logits[token];
  const int target = chunk.target_column(token);

  for (int first = lane_index() * kCount; first < chunk.vocab;
       first += kBatch * kWarpSize * kCount) {
    float batch[kBatch][kCount];
    chunk.load_batch(batch, token, first);
    BRAID_UNROLL
    for (int b = 0; b < kBatch; ++b) {
      const int column = first + b * kWarpSize * kCount;
      if (column >= chunk.vocab) break;
      BRAID_UNROLL
      for (int i = 0; i < kCount; ++i) {
        batch[b][i] = d_logsumexp * fast_exp(batch[b][i] - logsumexp) +
                      (column + i == target ? d_target_logits : 0);
      }
      store(args.d_logits + token * chunk.vocab + column, batch[b]);
    }
  }
}

/// One chunk's logits, in the workspace.
struct Logits {
  View view;
  Range tokens, vocab;

  bool is_aligned() const { return view.columns % kAlignedVocab == 0; }
  int64_t blocks() const { return ceil_div(view.rows, kRowsInBlock); }

  Chunk read_by(KernelCall& call, const LogitInputs& in) const {
    return {call.reads(view), call.reads<int32_t>(in.targets.slice(tokens)),
            in.first_token_id + vocab.begin, static_cast<int>(view.rows),
            static_cast<int>(view.columns)};
  }
};

/// Computes each chunk, and calls `visit` with its Logits.
template <class Visit>
void for_chunks(const LogitInputs& in, const LogitChunk& chunk, const LogitChunkLayout& layout,
                const Visit& visit) {
  const int64_t aligned = in.head.rows / kAlignedVocab * kAlignedVocab;
  for_blocks({0, in.x.rows}, chunk.tokens, [&](Range tokens) {
    for (const Range part : {Range{0, aligned}, Range{aligned, in.head.rows}}) {
      for_blocks(part, chunk.vocab, [&](Range vocab) {
        const View logits{layout.logits.address, DType::F32, tokens.size(), vocab.size()};
        matmul({in.x.slice(tokens)}, transposed(in.head.slice(vocab)), logits, Write::Overwrite,
               layout.matmul_scratch);
        visit(Logits{logits, tokens, vocab});
      });
    }
  });
}

void forward_in_chunks(const LogitInputs& in, const LogitChunk& chunk, const View& logsumexp,
                       const View& target_logits, Address workspace) {
  fill(logsumexp, -INFINITY);
  fill(target_logits, 0);
  WorkspaceAllocator allocator(workspace, kGpuAlignment);
  for_chunks(in, chunk, LogitChunkLayout(in, allocator), [&](const Logits& logits) {
    KernelCall call("logit_logsumexp");
    call.launch(logits.is_aligned() ? logit_logsumexp_kernel<kVectorSize<float>>
                                    : logit_logsumexp_kernel<1>,
                logits.blocks(), kThreads, 0,
                LogsumexpArgs{logits.read_by(call, in), call.writes(logsumexp.slice(logits.tokens)),
                              call.writes(target_logits.slice(logits.tokens))});
  });
}

void backward_in_chunks(const LogitInputs& in, const LogitChunk& chunk, const View& logsumexp,
                        const View& d_logsumexp, const View& d_target_logits, const View& dx,
                        const View& d_head, Write d_head_write, Address workspace) {
  if (in.x.rows == 0 && d_head_write == Write::Overwrite) fill(d_head, 0);
  if (in.head.rows == 0) fill(dx, 0);
  WorkspaceAllocator allocator(workspace, kGpuAlignment);
  const LogitChunkLayout layout(in, allocator);
  for_chunks(in, chunk, layout, [&](const Logits& logits) {
    const Range tokens = logits.tokens;
    const Range vocab = logits.vocab;
    const View d_logits{layout.d_logits.address, in.x.dtype, tokens.size(), vocab.size()};
    with_type(in.x.dtype, [&]<class T>(T) {
      KernelCall call("logit_gradients");
      call.launch(
          logits.is_aligned() ? logit_gradients_kernel<T, kVectorSize<T>>
                              : logit_gradients_kernel<T, 1>,
          logits.blocks(), kThreads, 0,
          GradientArgs<T>{logits.read_by(call, in), call.reads(logsumexp.slice(tokens)),
                          call.reads(d_logsumexp.slice(tokens)),
                          call.reads(d_target_logits.slice(tokens)), call.writes<T>(d_logits)});
    });

    const View dx_sums =
        layout.dx_sums ? layout.dx_sums.slice({0, tokens.size()}) : dx.slice(tokens);
    matmul({d_logits}, {in.head.slice(vocab)}, dx_sums,
           vocab.begin == 0 ? Write::Overwrite : Write::Accumulate, layout.matmul_scratch);
    if (layout.dx_sums && vocab.end == in.head.rows) {
      copy(dx_sums, dx.slice(tokens), Write::Overwrite);
    }
    if (!d_head) return;
    matmul(transposed(d_logits), {in.x.slice(tokens)}, d_head.slice(vocab),
           tokens.begin == 0 ? d_head_write : Write::Accumulate, layout.matmul_scratch);
  });
}

}  // namespace

void logit_statistics_forward(const LogitInputs& in, const View& logsumexp,
                              const View& target_logits, Address workspace) {
  launch_tuned(logit_tilings("forward", in), [&](const LogitChunk& chunk) {
    forward_in_chunks(in, chunk, logsumexp, target_logits, workspace);
  });
}

void logit_statistics_backward(const LogitInputs& in, const View& logsumexp,
                               const View& d_logsumexp, const View& d_target_logits, const View& dx,
                               const View& d_head, Write d_head_write, Address workspace) {
  launch_tuned(logit_tilings("backward", in), [&](const LogitChunk& chunk) {
    backward_in_chunks(in, chunk, logsumexp, d_logsumexp, d_target_logits, dx, d_head, d_head_write,
                       workspace);
  });
}

// To keep a block's logits, it would have so few tokens that adding to d_head took longer than
// computing them again.
void logit_statistics_both(const LogitInputs& in, const View& logsumexp, const View& target_logits,
                           const View& d_logsumexp, const View& d_target_logits, const View& dx,
                           const View& d_head, Write d_head_write, Address workspace) {
  logit_statistics_forward(in, logsumexp, target_logits, workspace);
  logit_statistics_backward(in, logsumexp, d_logsumexp, d_target_logits, dx, d_head, d_head_write,
                            workspace);
}

}  // namespace braid::cuda
