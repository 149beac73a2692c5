// Attention for one query, as in Flash-Decoding. Each thread takes a share of the keys for all the
// heads, so it reads the cache once and in order. The threads' softmaxes are then joined.

#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/attention/decode.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// One thread's softmax over its share of the keys. Each view has a row for each head.
struct KeyShare {
  View scores;
  View y;  ///< The weighted sum of the values, which is not yet divided by `sums`.
  View maxima, sums;

  KeyShare(const AttentionShape& shape, const Qkv& in, int threads, WorkspaceAllocator& allocator) {
    const auto for_each_head = [&](int64_t columns) {
      return allocator.matrix(DType::F32, in.q.columns / shape.head_dim, columns);
    };
    scores = for_each_head(ceil_div(visible_keys(shape, in).size(), threads));
    y = for_each_head(shape.value_width());
    maxima = for_each_head(1);
    sums = for_each_head(1);
  }
};

/// Turns the first `count` of a head's scores into weights.
inline void weigh_keys(const KeyShare& share, int64_t head, int64_t count) {
  float* scores = row(share.scores, head);
  Vec maxima = splat(-INFINITY);
  for_vectors(
      count, [&](auto at) INLINED { maxima = hn::Max(maxima, pad(load(scores, at), at, maxima)); });
  const float maximum = max_lanes(maxima);
  Vec sums = zero();
  for_vectors(count, [&](auto at) INLINED {
    const Vec weights = pad(exp(hn::Sub(load(scores, at), splat(maximum))), at, zero());
    store(weights, scores, at);
    sums = hn::Add(sums, weights);
  });
  *row(share.maxima, head) = maximum;
  *row(share.sums, head) = sum_lanes(sums);
}

/// sum += factor * term
template <class T>
HWY_API void add_scaled(float factor, const T* term, float* sum, int64_t count) {
  for_vectors(count, [&](auto at) INLINED {
    store(hn::MulAdd(splat(factor), load(term, at), load(sum, at)), sum, at);
  });
}

template <class T>
HWY_FLATTEN void attend_to_keys(const AttentionShape& shape, const Qkv& in, Range keys,
                                const KeyShare& share) {
  const int64_t width = shape.head_dim;
  const int64_t value_width = shape.value_width();
  const int64_t group = in.q.columns / in.k.columns;
  const float scale = shape.score_scale();
  // Calls `visit(key, kv_head, head)` in the order of the cache's memory.
  const auto for_pairs = [&, kv_heads = in.k.columns / width](const auto& visit) INLINED {
    for (int64_t key = 0; key < keys.size(); ++key) {
      for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
        for (int64_t i = 0; i < group; ++i) visit(key, kv_head, kv_head * group + i);
      }
    }
  };
  for_pairs([&](int64_t key, int64_t kv_head, int64_t head) INLINED {
    const T* k = row<T>(in.k, keys.begin + key) + kv_head * width;
    row(share.scores, head)[key] = scale * dot(row<T>(in.q) + head * width, k, width);
  });
  for (int64_t head = 0; head < share.y.rows; ++head) weigh_keys(share, head, keys.size());
  std::fill_n(row(share.y), share.y.size(), 0.0F);
  for_pairs([&](int64_t key, int64_t kv_head, int64_t head) INLINED {
    add_scaled(row(share.scores, head)[key], row<T>(in.v, keys.begin + key) + kv_head * value_width,
               row(share.y, head), value_width);
  });
}

/// Adds a head's softmax over other keys to `total`, which has some keys already.
inline void join_shares(const KeyShare& total, const KeyShare& other, int64_t head) {
  const float maximum = std::max(*row(total.maxima, head), *row(other.maxima, head));
  const float own = std::exp(*row(total.maxima, head) - maximum);
  const float added = std::exp(*row(other.maxima, head) - maximum);
  float* y = row(total.y, head);
  for_vectors(total.y.columns,
              [&](auto at) INLINED { store(hn::Mul(load(y, at), splat(own)), y, at); });
  add_scaled(added, row(other.y, head), y, total.y.columns);
  *row(total.maxima, head) = maximum;
  *row(total.sums, head) = own * *row(total.sums, head) + added * *row(other.sums, head);
}

void decode_attention(const AttentionShape& shape, const Qkv& in, const View& y,
                      Address workspace) {
  if (in.q.size() == 0) return;
  const int threads = thread_count();
  const Range keys = visible_keys(shape, in);
  WorkspaceAllocator allocator(workspace);
  const PerThread<KeyShare> shares(threads, allocator, shape, in, threads);
  const auto share_of = [&](int thread) { return shares.of(thread, shape, in, threads); };
  with_type(in.q.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(keys.size(), [&](Range own, int thread) HWY_ATTR {
      attend_to_keys<T>(shape, in, own.shifted(keys.begin), share_of(thread));
    });
    const KeyShare total = share_of(0);
    for (int thread = 1; thread < threads; ++thread) {
      const KeyShare other = share_of(thread);
      for (int64_t head = 0; head < total.y.rows; ++head) join_shares(total, other, head);
    }
    for (int64_t head = 0; head < total.y.rows; ++head) {
      const Vec sum = splat(*row(total.sums, head));
      T* out = row<T>(y) + head * total.y.columns;
      for_vectors(total.y.columns, [&](auto at) INLINED {
        store(hn::Div(load(row(total.y, head), at), sum), out, at);
      });
    }
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(decode_attention);

int64_t decode_attention_workspace(const AttentionShape& shape, const Qkv& in, int threads) {
  return threads * workspace_bytes_aligned<HWY_NAMESPACE::KeyShare>(kAlignment, shape, in, threads);
}

void decode_attention(const AttentionShape& shape, const Qkv& in, const View& y,
                      Address workspace) {
  HWY_DYNAMIC_DISPATCH(decode_attention)(shape, in, y, workspace);
}

}  // namespace braid::cpu
#endif
