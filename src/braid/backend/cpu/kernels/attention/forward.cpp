#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/attention/forward.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/attention/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// Online softmax: each block of keys rescales what the earlier blocks have summed.
class ForwardHead {
 public:
  ForwardHead(const AttentionShape& shape, WorkspaceAllocator& allocator)
      : shape_(shape),
        k_(allocate_rows(allocator, shape.seq_len, shape.head_dim)),
        v_(allocate_rows(allocator, shape.seq_len, shape.head_dim)),
        rows_(allocate_rows(allocator, kBlock, shape.head_dim)),
        q_lanes_(allocate_rows(allocator, shape.head_dim, kBlock)),
        y_lanes_(allocate_rows(allocator, shape.head_dim, kBlock)),
        scores_(allocate_rows(allocator, kBlock, kBlock)) {}

  template <class T>
  void run(const HeadTask& task, const Qkv& in, const View& y, const View& logsumexp) {
    const int64_t width = shape_.head_dim;
    read_sequence<T>(in.k, task, width, k_);
    read_sequence<T>(in.v, task, width, v_);
    for (int64_t head = task.heads.begin; head < task.heads.end; ++head) {
      for (const PositionBlock& queries : task.blocks) {
        if (!queries.has_queries || !task.owns(queries)) continue;
        const Range tokens = queries.query_rows(task.sequence);
        read_head<T>(in.q, tokens, head, width, score_scale(shape_), rows_);
        transpose(rows_, tokens.size(), width, q_lanes_);
        attend(task, queries);
        transpose(y_lanes_, width, tokens.size(), rows_);
        write_head<T>(rows_, 1, y, tokens, head, width);
        for (int64_t i = 0; i < tokens.size(); ++i) {
          row(logsumexp, tokens.begin + i)[head] = maxima_[i] + std::log(sums_[i]);
        }
      }
    }
  }

 private:
  HWY_NOINLINE void attend(const HeadTask& task, const PositionBlock& queries) {
    const int64_t width = shape_.head_dim;
    const int64_t count = queries.positions.size();
    maxima_.fill(-INFINITY);
    sums_.fill(0);
    std::fill_n(y_lanes_.data, width * kBlock, 0.0F);
    task.for_visible_keys(queries, [&](const PositionBlock&, Range keys, Range seeing) HWY_ATTR {
      const int64_t first = seeing.begin - queries.positions.begin;
      const VectorRows scores = scores_.from(0, first);
      tile_matmul(k_.from(keys.begin).scalars(), q_lanes_.from(0, first), scores, keys.size(),
                  seeing.size(), width, Write::Overwrite);
      if (keys.begin == seeing.begin) mask_future(scores, keys.size());
      for (int64_t lane = first; lane < count; lane += kLanes) weigh(lane, keys.size());
      tile_matmul(v_.from(keys.begin).scalars().transposed(), scores, y_lanes_.from(0, first),
                  width, seeing.size(), keys.size(), Write::Accumulate);
    });
    for (int64_t lane = 0; lane < count; lane += kLanes) {
      rescale(lane, hn::Div(splat(1), load(&sums_[lane])));
    }
  }

  /// Turns one vector of queries' scores into weights.
  HWY_FLATTEN void weigh(int64_t lane, int64_t keys) {
    const VectorRows scores = scores_.from(0, lane);
    const Vec old_max = load(&maxima_[lane]);
    Vec new_max = old_max;
    for (int64_t key = 0; key < keys; ++key) new_max = hn::Max(new_max, load(scores[key]));
    const Vec shrink = exp(hn::Sub(old_max, new_max));
    Vec sum = hn::Mul(load(&sums_[lane]), shrink);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec weight = exp(hn::Sub(load(scores[key]), new_max));
      store(weight, scores[key]);
      sum = hn::Add(sum, weight);
    }
    store(new_max, &maxima_[lane]);
    store(sum, &sums_[lane]);
    rescale(lane, shrink);
  }

  HWY_INLINE void rescale(int64_t lane, Vec factor) {
    const VectorRows y = y_lanes_.from(0, lane);
    const int64_t width = shape_.head_dim;
    for (int64_t e = 0; e < width; ++e) store(hn::Mul(load(y[e]), factor), y[e]);
  }

  AttentionShape shape_;
  VectorRows k_, v_;              // [key, channel], for the whole sequence.
  VectorRows rows_;               // [query, channel]
  VectorRows q_lanes_, y_lanes_;  // [channel, query]
  VectorRows scores_;             // [key, query]
  std::array<float, kBlock> maxima_{}, sums_{};
};

void attention_forward(const AttentionShape& shape, const Qkv& in, const View& /*positions*/,
                       const View& y, const View& logsumexp, Address workspace) {
  for_heads<ForwardHead>(shape, workspace, in, y, logsumexp);
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(attention_forward);

int64_t attention_forward_workspace(const AttentionShape& shape, const Qkv& /*in*/, int threads) {
  return threads * workspace_bytes_aligned<HWY_NAMESPACE::ForwardHead>(kAlignment, shape);
}

void attention_forward(const AttentionShape& shape, const Qkv& in, const View& positions,
                       const View& y, const View& logsumexp, Address workspace) {
  HWY_DYNAMIC_DISPATCH(attention_forward)(shape, in, positions, y, logsumexp, workspace);
}

}  // namespace braid::cpu
#endif
