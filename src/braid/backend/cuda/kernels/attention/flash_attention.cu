// FlashAttention's two passes choose their kernels here. The backward pass begins with a summary of
// each query, which reads y and dy once, and may end by adding up the GQA splits of dk and dv.

#include "braid/backend/cuda/kernels/attention/flash_attention.h"
#include "braid/backend/cuda/kernels/kernels.h"

namespace braid::cuda {
namespace attention {
namespace {

constexpr int kLanesInSummary = 4;
constexpr int kSummariesInBlock = kThreads / kLanesInSummary;

template <class T>
struct SummaryArgs {
  const T* y;
  const T* dy;
  const float* logsumexp;
  float* summaries;
  Reach reach;
  int64_t tokens;
  int heads;
  int value_dim;
};

template <class T, int kCount>
__global__ void __launch_bounds__(kThreads)
    attention_summaries_kernel(const __grid_constant__ SummaryArgs<T> args) {
  const int64_t query = block_index() * kSummariesInBlock + thread_index() / kLanesInSummary;
  const int lane = thread_index() % kLanesInSummary;
  const int width = query < args.tokens * args.heads ? args.value_dim : 0;
  float dot = 0;
  for (int channel = lane * kCount; channel < width; channel += kLanesInSummary * kCount) {
    float y[kCount];
    float dy[kCount];
    load(y, args.y + query * width + channel);
    load(dy, args.dy + query * width + channel);
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) dot += y[i] * dy[i];
  }
  dot = warp_sum<kLanesInSummary>(dot);
  if (lane > 0 || width == 0) return;
  const int64_t row = query % args.heads * args.tokens + query / args.heads;
  const auto reach = static_cast<uint32_t>(args.reach.of_row(query / args.heads));
  const float summary[kQuerySummarySize] = {args.logsumexp[query] * kLog2E, dot, as_float(reach)};
  store(args.summaries + row * kQuerySummarySize, summary);
}

void summarize(const BackwardPass& pass, const View& y, const View& logsumexp) {
  const Problem& problem = pass.problem;
  with_type(y.dtype, [&]<class T>(T) {
    const bool is_aligned =
        problem.value_dim % kVectorSize<T> == 0 && rows_are_aligned({y, pass.dy});
    KernelCall call("attention_summaries");
    call.launch(is_aligned ? attention_summaries_kernel<T, kVectorSize<T>>
                           : attention_summaries_kernel<T, 1>,
                ceil_div(pass.summaries.rows, kSummariesInBlock), kThreads, 0,
                SummaryArgs<T>{call.reads<T>(y), call.reads<T>(pass.dy), call.reads(logsumexp),
                               call.writes(pass.summaries),
                               Reach(pass.shape, call.reads<int32_t>(pass.positions)), y.rows,
                               problem.heads, problem.value_dim});
  });
}

Problem problem_of(const AttentionShape& shape, const Qkv& in, const View& y) {
  return {.sequences = Sequences(shape, in.k.rows),
          .head_dim = static_cast<int>(shape.head_dim),
          .value_dim = static_cast<int>(shape.value_width()),
          .heads = static_cast<int>(in.q.columns / shape.head_dim),
          .kv_heads = static_cast<int>(in.k.columns / shape.head_dim),
          .group = static_cast<int>(in.q.columns / in.k.columns),
          .query_stride = static_cast<int>(in.q.columns),
          .key_stride = static_cast<int>(in.k.columns),
          .value_stride = static_cast<int>(in.v.columns),
          .result_stride = static_cast<int>(y.columns),
          .scale = shape.score_scale()};
}

bool suits_mma(const AttentionShape& shape, std::initializer_list<View> operands) {
  const auto fits = [](int64_t width, int widest) {
    return width % kVectorSize<Bf16> == 0 && width <= widest;
  };
  return operands.begin()->dtype == DType::BF16 && fits(shape.head_dim, kWidestMmaKey) &&
         fits(shape.value_width(), kWidestMmaValue) && rows_are_aligned(operands);
}

void add_splits(const View& splits, const View& to) {
  sum_in_order({splits.address, splits.dtype, splits.rows / to.rows, to.size()},
               {to.address, to.dtype, 1, to.size()});
}

}  // namespace
}  // namespace attention

void attention_forward(const AttentionShape& shape, const Qkv& in, const View& positions,
                       const View& y, const View& logsumexp, Address /*workspace*/) {
  if (in.q.size() == 0) return;
  const attention::ForwardPass pass{
      attention::problem_of(shape, in, y), shape, in, positions, y, logsumexp};
  if (attention::suits_mma(shape, {in.q, in.k, in.v, y})) {
    flash_mma_forward(pass);
  } else {
    flash_plain_forward(pass);
  }
}

void attention_backward(const AttentionShape& shape, const Qkv& in, const View& positions,
                        const View& y, const View& logsumexp, const View& dy, const Qkv& gradients,
                        Address workspace) {
  if (in.k.size() == 0) return;
  WorkspaceAllocator allocator(workspace, kGpuAlignment);
  const AttentionBackwardLayout layout(shape, in, allocator);
  const bool has_splits = layout.splits > 1;
  const Qkv out = has_splits ? Qkv{gradients.q, layout.dk_splits, layout.dv_splits} : gradients;
  const attention::BackwardPass pass{
      attention::problem_of(shape, in, y), shape, in, positions, dy, layout.summaries,
      static_cast<int>(layout.splits),     out};

  attention::summarize(pass, y, logsumexp);
  if (attention::suits_mma(shape, {in.q, in.k, in.v, dy, out.q, out.k, out.v})) {
    flash_mma_backward(pass);
  } else {
    flash_plain_backward(pass);
  }
  if (has_splits) {
    attention::add_splits(out.k, gradients.k);
    attention::add_splits(out.v, gradients.v);
  }
}

}  // namespace braid::cuda
