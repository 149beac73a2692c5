// Attention for one query, as in Flash-Decoding. One query's heads would leave most of a GPU idle,
// so the keys are cut into splits. In the first kernel a block takes one head and one split: eight
// lanes compute each score, and then a thread sums each channel of the values. The heads of a GQA
// group are neighbouring blocks, so the second-level cache serves all but the first. The second
// kernel joins each head's splits, in order.

#include "braid/backend/cuda/kernels/kernel_call.h"
#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/kernels/vectors.h"
#include "braid/backend/cuda/tiling/decode_attention.h"

namespace braid::cuda {
namespace {

constexpr int kSplitKeys = DecodeAttentionLayout::kSplitKeys;
constexpr int kDecodeThreads = 256;
constexpr int kLanesInScore = 8;
static_assert(kSplitKeys % (kDecodeThreads / kLanesInScore) == 0 && kSplitKeys % kWarpSize == 0);

template <class T>
struct SplitArgs {
  const T *q, *k, *v;  ///< k and v begin at the first visible key.
  float *y, *maxima, *sums;
  int64_t keys, splits, heads, group, width, value_width;
  float scale;
};

template <class T>
__global__ void __launch_bounds__(kDecodeThreads)
    attention_decode_split_kernel(const __grid_constant__ SplitArgs<T> args) {
  const int64_t head = block_index() % args.heads, split = block_index() / args.heads;
  const int64_t kv_heads = args.heads / args.group;
  const int64_t first =
      split * kSplitKeys * kv_heads + head / args.group;  // In heads of the cache.
  const auto keys = static_cast<int>(std::min(args.keys - split * kSplitKeys, int64_t{kSplitKeys}));
  auto* scores = shared<float>();
  float* weights = scores + kSplitKeys;

  const int lane = thread_index() % kLanesInScore;
  const T* q = args.q + head * args.width;
  for (int key = thread_index() / kLanesInScore; key < kSplitKeys;
       key += kDecodeThreads / kLanesInScore) {
    float dot = 0;
    if (key < keys) {
      const T* k = args.k + (first + key * kv_heads) * args.width;
      for (int64_t i = lane; i < args.width; i += kLanesInScore) dot += load(q + i) * load(k + i);
    }
    dot = warp_sum<kLanesInScore>(dot);
    if (lane == 0) scores[key] = key < keys ? dot * args.scale : -INFINITY;
  }
  sync_block();

  const int64_t row = head * args.splits + split;
  if (warp_index() == 0) {
    float maximum = -INFINITY, sum = 0;
    for (int key = lane_index(); key < kSplitKeys; key += kWarpSize)
      maximum = fmaxf(maximum, scores[key]);
    maximum = warp_max(maximum);
    for (int key = lane_index(); key < kSplitKeys; key += kWarpSize) {
      weights[key] = expf(scores[key] - maximum);
      sum += weights[key];
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) {
      args.maxima[row] = maximum;
      args.sums[row] = sum;
    }
  }
  sync_block();

  for (int64_t i = thread_index(); i < args.value_width; i += kDecodeThreads) {
    float y = 0;
    for (int key = 0; key < keys; ++key)
      y += weights[key] * load(args.v + (first + key * kv_heads) * args.value_width + i);
    args.y[row * args.value_width + i] = y;
  }
}

template <class T>
struct JoinArgs {
  const float *parts, *maxima, *sums;
  T* y;
  int64_t splits, value_width;
};

template <class T>
__global__ void __launch_bounds__(kDecodeThreads)
    attention_decode_join_kernel(const __grid_constant__ JoinArgs<T> args) {
  const int64_t begin = block_index() * args.splits, end = begin + args.splits;
  float maximum = -INFINITY;
  for (int64_t row = begin + lane_index(); row < end; row += kWarpSize)
    maximum = fmaxf(maximum, args.maxima[row]);
  maximum = warp_max(maximum);
  for (int64_t i = thread_index(); i < args.value_width; i += kDecodeThreads) {
    float y = 0, sum = 0;
    for (int64_t row = begin; row < end; ++row) {
      const float weight = expf(args.maxima[row] - maximum);
      y += weight * args.parts[row * args.value_width + i];
      sum += weight * args.sums[row];
    }
    store(args.y + block_index() * args.value_width + i, y / sum);
  }
}

}  // namespace

void decode_attention(const AttentionShape& shape, const Qkv& in, const View& y,
                      Address workspace) {
  if (in.q.size() == 0) return;
  const Range keys = visible_keys(shape, in);
  WorkspaceAllocator allocator(workspace, kGpuAlignment);
  const DecodeAttentionLayout layout(shape, in, allocator);
  with_type(in.q.dtype, [&]<class T>(T) {
    KernelCall split("attention_decode_split");
    split.launch(attention_decode_split_kernel<T>, layout.y.rows, kDecodeThreads,
                 2 * size_of(DType::F32) * kSplitKeys,
                 SplitArgs<T>{split.reads<T>(in.q), split.reads<T>(in.k.slice(keys)),
                              split.reads<T>(in.v.slice(keys)), split.writes(layout.y),
                              split.writes(layout.maxima), split.writes(layout.sums), keys.size(),
                              layout.splits, layout.heads, in.q.columns / in.k.columns,
                              shape.head_dim, shape.value_width(), shape.score_scale()});
    KernelCall join("attention_decode_join");
    join.launch(
        attention_decode_join_kernel<T>, layout.heads, kDecodeThreads, 0,
        JoinArgs<T>{join.reads(layout.y), join.reads(layout.maxima), join.reads(layout.sums),
                    join.writes<T>(y), layout.splits, shape.value_width()});
  });
}

}  // namespace braid::cuda
