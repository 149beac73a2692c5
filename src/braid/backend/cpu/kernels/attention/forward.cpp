#include <limits>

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
  static constexpr BlockMatmuls kMatmuls{.for_queries = 2, .for_keys = 0};

  ForwardHead(const AttentionShape& shape, WorkspaceAllocator& allocator)
      : shape_(shape),
        k_(allocate_rows(allocator, shape.seq_len, shape.head_dim)),
        v_(allocate_rows(allocator, shape.seq_len, shape.value_width())),
        rows_(allocate_rows(allocator, kBlock, std::max(shape.head_dim, shape.value_width()))),
        q_lanes_(allocate_rows(allocator, shape.head_dim, kBlock)),
        y_lanes_(allocate_rows(allocator, shape.value_width(), kBlock)),
        scores_(allocate_rows(allocator, kBlock, kBlock)) {}

  template <class T>
  void run(const HeadTask& task, const Qkv& in, const View& y, const View& logsumexp) {
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    read_keys<T>(in.k, task, width, k_);
    read_keys<T>(in.v, task, value_width, v_);
    for (int64_t head = task.heads.begin; head < task.heads.end; ++head) {
      for (const SequenceBlock& queries : task.blocks(task.owned)) {
        if (!queries.has_queries) continue;
        const Range tokens = queries.query_rows(task.sequence.index);
        read_head<T>(in.q, tokens, head, width, shape_.score_scale(), rows_);
        transpose(rows_, tokens.size(), width, q_lanes_);
        attend(task, queries);
        transpose(y_lanes_, value_width, tokens.size(), rows_);
        write_head<T>(rows_, 1, y, tokens, head, value_width);
        for (int64_t i = 0; i < tokens.size(); ++i) {
          row(logsumexp, tokens.begin + i)[head] = maxima_[i] + std::log(sums_[i]);
        }
      }
    }
  }

 private:
  HWY_NOINLINE void attend(const HeadTask& task, const SequenceBlock& queries) {
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    const int64_t count = queries.places.size();
    // The first maximum is finite, so that keys which are all hidden change nothing.
    maxima_.fill(std::numeric_limits<float>::lowest());
    sums_.fill(0);
    std::fill_n(y_lanes_.data, value_width * kBlock, 0.0F);
    const BlockMask mask(task, queries);
    mask.for_visible_keys([&](const SequenceBlock&, Range keys, Range lanes) HWY_ATTR {
      const VectorRows scores = scores_.from(0, lanes.begin);
      tile_matmul(k_.from(keys.begin).scalars(), q_lanes_.from(0, lanes.begin), scores, keys.size(),
                  lanes.size(), width, Write::Overwrite);
      mask.hide(scores_, keys, lanes);
      for (int64_t lane = lanes.begin; lane < lanes.end; lane += kLanes) weigh(lane, keys.size());
      tile_matmul(v_.from(keys.begin).scalars().transposed(), scores, y_lanes_.from(0, lanes.begin),
                  value_width, lanes.size(), keys.size(), Write::Accumulate);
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
    const int64_t width = shape_.value_width();
    for (int64_t e = 0; e < width; ++e) store(hn::Mul(load(y[e]), factor), y[e]);
  }

  AttentionShape shape_;
  VectorRows k_, v_;              // [key, channel], for the whole sequence.
  VectorRows rows_;               // [query, channel]
  VectorRows q_lanes_, y_lanes_;  // [channel, query]
  VectorRows scores_;             // [key, query]
  std::array<float, kBlock> maxima_{}, sums_{};
};

void attention_forward(const AttentionShape& shape, const Qkv& in, const View& positions,
                       const View& y, const View& logsumexp, Address workspace) {
  for_heads<ForwardHead>(shape, workspace, in, positions, y, logsumexp);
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
