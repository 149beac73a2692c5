#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/attention/backward.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/attention/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// One thread's operands: a tile's keys, and one block of queries. Where a word holds one step,
/// packing along and across are the same, and so the second copy stays unused.
struct TileOperands {
  VectorRows k, v, k_across;     ///< [key, channel]
  VectorRows rows, q, dy;        ///< [query, channel]
  VectorRows q_lanes, dy_lanes;  ///< [channel, query]
  VectorRows weights, d_scores;  ///< [key, query]
  VectorRows weights_along, d_scores_along;

  TileOperands(const AttentionShape& shape, WorkspaceAllocator& allocator) {
    const int64_t width = shape.head_dim, value_width = shape.value_width();
    const int64_t keys = kMostTileBlocks * kBlock;
    for (VectorRows* of : {&k, &k_across}) *of = allocate_rows(allocator, keys, width);
    v = allocate_rows(allocator, keys, value_width);
    rows = allocate_rows(allocator, kBlock, std::max(width, value_width));
    q = allocate_rows(allocator, kBlock, width);
    dy = allocate_rows(allocator, kBlock, value_width);
    q_lanes = allocate_rows(allocator, width, kBlock);
    dy_lanes = allocate_rows(allocator, value_width, kBlock);
    for (VectorRows* of : {&weights, &d_scores, &weights_along, &d_scores_along})
      *of = allocate_rows(allocator, kBlock, kBlock);
  }
};

/// A slot: the sums of one group's gradients, in f32.
struct GroupGradients {
  int64_t dq_rows;    ///< Of one block of one head.
  VectorRows dq;      ///< [block, head, channel, query]
  VectorRows dk, dv;  ///< [key, channel]

  GroupGradients(const AttentionShape& shape, const BlockedBatch& batch,
                 WorkspaceAllocator& allocator)
      : dq_rows(round_up(shape.head_dim, kMaxLanes)),
        dq(allocate_rows(allocator, batch.most_query_blocks * batch.heads_in_group * dq_rows,
                         kBlock)),
        dk(allocate_rows(allocator, shape.seq_len, shape.head_dim)),
        dv(allocate_rows(allocator, shape.seq_len, shape.value_width())) {}
};

struct AttentionGradientWorkspace {
  PerThread<TileOperands> operands;
  PerThread<GroupGradients> slots;

  AttentionGradientWorkspace(const AttentionShape& shape, const BlockedBatch& batch, int threads,
                             WorkspaceAllocator& allocator)
      : operands(threads, allocator, shape),
        slots(static_cast<int>(gradient_slots(batch, threads)), allocator, shape, batch) {}
};

/// With P the weights, recomputed block by block, and dS = P * (dy v' - rowsum(dy * y)):
/// dv = P' dy, dk = dS' q and dq = dS k.
template <class Fma, class T>
class TileBackward {
 public:
  TileBackward(const AttentionShape& shape, const BlockedBatch& batch, const Tile& tile,
               const AttentionGradientWorkspace& buffers, int thread)
      : shape_(shape),
        tile_(tile),
        sequence_(batch.sequence_of(tile.group)),
        kv_head_(batch.kv_head_of(tile.group)),
        heads_(batch.heads_of(tile.group)),
        own_(buffers.operands.of(thread, shape)),
        sums_(buffers.slots.of(static_cast<int>(tile.slot), shape, batch)) {
    for (VectorRows* rows : {&own_.k, &own_.v, &own_.weights_along, &own_.d_scores_along})
      *rows = dense<Fma>(*rows);
    if (kSteps > 1) return;
    own_.k_across = own_.k;
    own_.weights_along = own_.weights;
    own_.d_scores_along = own_.d_scores;
  }

  void run(const Qkv& in, const View& y, const View& logsumexp, const View& dy,
           const Qkv& gradients) {
    read_keys(in);
    for (int64_t index = tile_.queries.end - 1; index >= tile_.queries.begin; --index) {
      const SequenceBlock& queries = sequence_.blocks[index];
      if (!queries.has_queries) continue;
      const BlockMask mask(sequence_, queries);
      if (mask.seen().begin >= tile_.keys.end) continue;
      const Range tokens = queries.query_rows(sequence_.index);
      for (int64_t i = 0; i < heads_.size(); ++i) {
        dq_ = sums_.dq.from((queries.query_blocks_before * heads_.size() + i) * sums_.dq_rows);
        if (tile_.keys.contains(mask.seen().begin)) std::fill(dq_[0], dq_[sums_.dq_rows], 0.0F);
        read_queries(in.q, y, logsumexp, dy, tokens, heads_.begin + i);
        mask.for_visible_keys(tile_.keys, [&](auto... part) HWY_ATTR { visit(mask, part...); });
        if (!tile_.is_last()) continue;
        transpose(dq_, shape_.head_dim, tokens.size(), own_.rows);
        write_head(own_.rows, shape_.score_scale(),
                   head_of<T>(gradients.q, tokens, heads_.begin + i, shape_.head_dim));
      }
    }
    if (tile_.is_last()) write_keys(gradients);
  }

 private:
  static constexpr int kSteps = Fma::kSteps;

  Range places_of(int64_t block) const { return sequence_.blocks[block].places; }

  Patch<T> keys_of(const View& view, int64_t block, int64_t width) const {
    return head_of<T>(view, sequence_.blocks[block].key_rows(sequence_.index), kv_head_, width);
  }

  void read_keys(const Qkv& in) const {
    for (int64_t block = tile_.keys.begin; block < tile_.keys.end; ++block) {
      const int64_t first = (block - tile_.keys.begin) * kBlock;
      const Patch<T> k = keys_of(in.k, block, shape_.head_dim);
      pack_along<Fma>(k, own_.k.from(first));
      if (kSteps > 1) pack_across<Fma>(k, own_.k_across.from(first / kSteps));
      pack_along<Fma>(keys_of(in.v, block, shape_.value_width()), own_.v.from(first));
    }
    if (!tile_.is_first_for_keys) return;
    for (const VectorRows& rows : {sums_.dk, sums_.dv})
      std::fill(rows[places_of(tile_.keys.begin).begin], rows[places_of(tile_.keys.end - 1).end],
                0.0F);
  }

  void write_keys(const Qkv& gradients) const {
    for (int64_t block = tile_.keys.begin; block < tile_.keys.end; ++block) {
      write_head(sums_.dk.from(places_of(block).begin), shape_.score_scale(),
                 keys_of(gradients.k, block, shape_.head_dim));
      write_head(sums_.dv.from(places_of(block).begin), 1,
                 keys_of(gradients.v, block, shape_.value_width()));
    }
  }

  HWY_FLATTEN void read_queries(const View& q, const View& y, const View& logsumexp, const View& dy,
                                Range tokens, int64_t head) {
    const Patch<T> own_q = head_of<T>(q, tokens, head, shape_.head_dim);
    const Patch<T> own_y = head_of<T>(y, tokens, head, shape_.value_width());
    const Patch<T> own_dy = head_of<T>(dy, tokens, head, shape_.value_width());
    pack_lanes<Fma>(own_q, own_.rows, own_.q_lanes);
    pack_across<Fma>(own_q, own_.q);
    pack_lanes<Fma>(own_dy, own_.rows, own_.dy_lanes);
    pack_across<Fma>(own_dy, own_.dy);
    log2_sums_.fill(INFINITY);  // A lane without a query gets no weight.
    dots_.fill(0);
    for (int64_t i = 0; i < tokens.size(); ++i) {
      Vec dot = zero();
      for_vectors(own_y.columns, [&](auto at) INLINED {
        own_y.prefetch(i, at.index);
        dot = hn::MulAdd(load(own_y[i], at), load(own_dy[i], at), dot);
      });
      dots_[i] = sum_lanes(dot);
      log2_sums_[i] = row(logsumexp, tokens.begin + i)[head] * std::numbers::log2e_v<float>;
    }
  }

  /// Adds the gradients of one block of queries and keys.
  HWY_NOINLINE void visit(const BlockMask& mask, int64_t block, int64_t first, Range keys,
                          Range lanes) {
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    const int64_t in_tile = (block - tile_.keys.begin) * kBlock + first;
    const int64_t lane = lanes.begin, word = lane / kSteps;
    tile_matmul<Fma>(own_.k.from(in_tile).scalars(), own_.q_lanes.from(0, lane),
                     own_.weights.from(0, lane), keys.size(), lanes.size(), width,
                     Write::Overwrite);
    mask.hide(own_.weights, keys, lanes);
    tile_matmul<Fma>(own_.v.from(in_tile).scalars(), own_.dy_lanes.from(0, lane),
                     own_.d_scores.from(0, lane), keys.size(), lanes.size(), value_width,
                     Write::Overwrite);
    std::fill(own_.d_scores[keys.size()], own_.d_scores[round_up(keys.size(), kKeysAtOnce)], 0.0F);
    for (int64_t at = lanes.begin; at < lanes.end; at += kLanes) through_softmax(at, keys.size());
    tile_matmul<Fma>(own_.k_across.from(in_tile / kSteps).scalars().transposed(),
                     own_.d_scores.from(0, lane), dq_.from(0, lane), width, lanes.size(),
                     keys.size(), Write::Accumulate);
    tile_matmul<Fma>(own_.d_scores_along.from(0, word).scalars(), own_.q.from(word),
                     sums_.dk.from(keys.begin), keys.size(), width, lanes.size(),
                     Write::Accumulate);
    tile_matmul<Fma>(own_.weights_along.from(0, word).scalars(), own_.dy.from(word),
                     sums_.dv.from(keys.begin), keys.size(), value_width, lanes.size(),
                     Write::Accumulate);
  }

  /// Packs P and dS for a sum over the queries, and dS also in place for a sum over the keys.
  HWY_FLATTEN void through_softmax(int64_t lane, int64_t keys) {
    const VectorRows scores{own_.weights.data + lane, kBlock};
    const VectorRows d_scores{own_.d_scores.data + lane, kBlock};
    const VectorRows weights_along{own_.weights_along.data, kBlock / kSteps};
    const VectorRows d_scores_along{own_.d_scores_along.data, kBlock / kSteps};
    const Vec scale = splat(log2_scale(shape_));
    const Vec log2_sum = load(&log2_sums_[lane]);
    const Vec dot = load(&dots_[lane]);
    for (int64_t key = 0; key < keys; key += kKeysAtOnce) {
      std::array<Vec, kKeysAtOnce> d;
      unroll<kKeysAtOnce>([&](int i) INLINED {
        const Vec weight = exp2<T>(hn::MulSub(load(scores[key + i]), scale, log2_sum));
        d[i] = hn::Mul(weight, hn::Sub(load(d_scores[key + i]), dot));
        Fma::store_steps(weight, weights_along[key + i], lane);
        if (kSteps > 1) Fma::store_steps(d[i], d_scores_along[key + i], lane);
      });
      store_across<Fma>(d, d_scores.from(key / kSteps));
    }
  }

  const AttentionShape& shape_;
  const Tile& tile_;
  BlockedSequence sequence_;
  int64_t kv_head_;
  Range heads_;
  TileOperands own_;
  GroupGradients sums_;
  VectorRows dq_{};  // The sums of the current queries.
  std::array<float, kBlock> log2_sums_{}, dots_{};
};

void attention_backward(const AttentionShape& shape, const Qkv& in, const View& positions,
                        const View& y, const View& logsumexp, const View& dy, const Qkv& gradients,
                        Address workspace) {
  if (in.k.size() == 0) return;
  const BlockedBatch batch(shape, in, positions);
  WorkspaceAllocator allocator(workspace);
  const AttentionGradientWorkspace buffers(shape, batch, thread_count(), allocator);
  with_fma(in.q.dtype, [&]<class Fma, class T>() HWY_ATTR {
    run_tiles(batch, [&](const Tile& tile, int thread) HWY_ATTR {
      TileBackward<Fma, T>(shape, batch, tile, buffers, thread)
          .run(in, y, logsumexp, dy, gradients);
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(attention_backward);

int64_t attention_backward_workspace(const AttentionShape& shape, const Qkv& in, int threads) {
  return workspace_bytes_aligned<HWY_NAMESPACE::AttentionGradientWorkspace>(
      kAlignment, shape, BlockedBatch(shape, in), threads);
}

void attention_backward(const AttentionShape& shape, const Qkv& in, const View& positions,
                        const View& y, const View& logsumexp, const View& dy, const Qkv& gradients,
                        Address workspace) {
  HWY_DYNAMIC_DISPATCH(attention_backward)
  (shape, in, positions, y, logsumexp, dy, gradients, workspace);
}

}  // namespace braid::cpu
#endif
