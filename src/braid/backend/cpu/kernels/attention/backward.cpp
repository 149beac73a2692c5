#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/attention/backward.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/attention/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// With P the weights, recomputed block by block, and dS = P * (dy v' - rowsum(dy * y)):
/// dv = P' dy, dk = dS' q and dq = dS k. A task writes dq for the query blocks that it owns, and dk
/// and dv for its key blocks, so no two tasks add to one element.
class BackwardHead {
 public:
  static constexpr BlockMatmuls kMatmuls{.for_queries = 3, .for_keys = 4};

  BackwardHead(const AttentionShape& shape, WorkspaceAllocator& allocator) : shape_(shape) {
    const int64_t width = shape.head_dim, value_width = shape.value_width();
    for (VectorRows* rows : {&k_, &dk_}) *rows = allocate_rows(allocator, shape.seq_len, width);
    for (VectorRows* rows : {&v_, &dv_})
      *rows = allocate_rows(allocator, shape.seq_len, value_width);
    q_ = allocate_rows(allocator, kBlock, width);
    dy_ = allocate_rows(allocator, kBlock, value_width);
    for (VectorRows* rows : {&q_lanes_, &dq_lanes_})
      *rows = allocate_rows(allocator, width, kBlock);
    dy_lanes_ = allocate_rows(allocator, value_width, kBlock);
    for (VectorRows* rows : {&weights_, &d_scores_})
      *rows = allocate_rows(allocator, kBlock, kBlock);
  }

  template <class T>
  void run(const HeadTask& task, const Qkv& in, const View& y, const View& logsumexp,
           const View& dy, const Qkv& gradients) {
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    read_keys<T>(in.k, task, width, k_);
    read_keys<T>(in.v, task, value_width, v_);
    for (const SequenceBlock& keys : task.blocks(task.owned)) {
      for (const VectorRows& rows : {dk_, dv_})
        std::fill(rows[keys.places.begin], rows[keys.places.end], 0.0F);
    }
    const std::span<const SequenceBlock> query_blocks = task.query_blocks();
    for (int64_t head = task.heads.begin; head < task.heads.end; ++head) {
      for (const SequenceBlock& queries : query_blocks) {
        if (!queries.has_queries) continue;
        const Range tokens = queries.query_rows(task.sequence.index);
        read_queries<T>(in.q, y, logsumexp, dy, tokens, head);
        std::fill_n(dq_lanes_.data, width * kBlock, 0.0F);
        const BlockMask mask(task, queries);
        mask.for_visible_keys([&](const SequenceBlock& block, Range keys, Range lanes) HWY_ATTR {
          visit(mask, keys, lanes, {task.owns(queries), task.owns(block)});
        });
        if (!task.owns(queries)) continue;
        transpose(dq_lanes_, width, tokens.size(), q_);
        write_head<T>(q_, shape_.score_scale(), gradients.q, tokens, head, width);
      }
    }
    for (const SequenceBlock& keys : task.blocks(task.owned)) {
      const Range tokens = keys.key_rows(task.sequence.index);
      write_head<T>(dk_.from(keys.places.begin), 1, gradients.k, tokens, task.kv_head, width);
      write_head<T>(dv_.from(keys.places.begin), 1, gradients.v, tokens, task.kv_head, value_width);
    }
  }

 private:
  struct Owned {
    bool queries, keys;
  };

  template <class T>
  HWY_FLATTEN void read_queries(const View& q, const View& y, const View& logsumexp, const View& dy,
                                Range tokens, int64_t head) {
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    read_head<T>(q, tokens, head, width, shape_.score_scale(), q_);
    read_head<T>(dy, tokens, head, value_width, 1, dy_);
    transpose(q_, tokens.size(), width, q_lanes_);
    transpose(dy_, tokens.size(), value_width, dy_lanes_);
    for (int64_t i = 0; i < tokens.size(); ++i) {
      const T* result = row<T>(y, tokens.begin + i) + head * value_width;
      Vec dot = zero();
      for_vectors(value_width, [&](auto at) INLINED {
        __builtin_prefetch(result + kRowsAhead * y.columns + at.index);
        dot = hn::MulAdd(load(result, at), load(dy_[i] + at.index), dot);
      });
      dots_[i] = sum_lanes(dot);
      logsumexp_[i] = row(logsumexp, tokens.begin + i)[head];
    }
  }

  /// Adds the gradients of one block of queries and keys.
  HWY_NOINLINE void visit(const BlockMask& mask, Range keys, Range lanes, Owned owned) {
    if (!owned.queries && !owned.keys) return;
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    const int64_t first = lanes.begin, count = lanes.size();
    const ScalarMatrix k = k_.from(keys.begin).scalars();
    const VectorRows weights = weights_.from(0, first);
    const VectorRows d_scores = d_scores_.from(0, first);
    tile_matmul(k, q_lanes_.from(0, first), weights, keys.size(), count, width, Write::Overwrite);
    mask.hide(weights_, keys, lanes);
    tile_matmul(v_.from(keys.begin).scalars(), dy_lanes_.from(0, first), d_scores, keys.size(),
                count, value_width, Write::Overwrite);
    for (int64_t lane = 0; lane < count; lane += kLanes) through_softmax(first + lane, keys.size());
    if (owned.keys) {
      tile_matmul(weights.scalars(), dy_.from(first), dv_.from(keys.begin), keys.size(),
                  value_width, count, Write::Accumulate);
      tile_matmul(d_scores.scalars(), q_.from(first), dk_.from(keys.begin), keys.size(), width,
                  count, Write::Accumulate);
    }
    if (owned.queries) {
      tile_matmul(k.transposed(), d_scores, dq_lanes_.from(0, first), width, count, keys.size(),
                  Write::Accumulate);
    }
  }

  HWY_FLATTEN void through_softmax(int64_t lane, int64_t keys) {
    const VectorRows weights = weights_.from(0, lane);
    const VectorRows d_scores = d_scores_.from(0, lane);
    const Vec logsumexp = load(&logsumexp_[lane]);
    const Vec dot = load(&dots_[lane]);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec weight = exp(hn::Sub(load(weights[key]), logsumexp));
      store(weight, weights[key]);
      store(hn::Mul(weight, hn::Sub(load(d_scores[key]), dot)), d_scores[key]);
    }
  }

  AttentionShape shape_;
  VectorRows k_{}, v_{}, dk_{}, dv_{};              // [key, channel], for the whole sequence.
  VectorRows q_{}, dy_{};                           // [query, channel]
  VectorRows q_lanes_{}, dy_lanes_{}, dq_lanes_{};  // [channel, query]
  VectorRows weights_{}, d_scores_{};               // [key, query]
  std::array<float, kBlock> logsumexp_{}, dots_{};
};

void attention_backward(const AttentionShape& shape, const Qkv& in, const View& positions,
                        const View& y, const View& logsumexp, const View& dy, const Qkv& gradients,
                        Address workspace) {
  for_heads<BackwardHead>(shape, workspace, in, positions, y, logsumexp, dy, gradients);
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(attention_backward);

int64_t attention_backward_workspace(const AttentionShape& shape, const Qkv& /*in*/, int threads) {
  return threads * workspace_bytes_aligned<HWY_NAMESPACE::BackwardHead>(kAlignment, shape);
}

void attention_backward(const AttentionShape& shape, const Qkv& in, const View& positions,
                        const View& y, const View& logsumexp, const View& dy, const Qkv& gradients,
                        Address workspace) {
  HWY_DYNAMIC_DISPATCH(attention_backward)
  (shape, in, positions, y, logsumexp, dy, gradients, workspace);
}

}  // namespace braid::cpu
#endif
