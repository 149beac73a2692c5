#include <limits>

#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/attention/forward.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/attention/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// One thread's block of queries.
struct QueryBlock {
  VectorRows rows;              ///< [query, channel]
  VectorRows q_lanes, y_lanes;  ///< [channel, query]
  VectorRows scores;            ///< [key, query]

  QueryBlock(const AttentionShape& shape, WorkspaceAllocator& allocator)
      : rows(allocate_rows(allocator, kBlock, std::max(shape.head_dim, shape.value_width()))),
        q_lanes(allocate_rows(allocator, shape.head_dim, kBlock)),
        y_lanes(allocate_rows(allocator, shape.value_width(), kBlock)),
        scores(allocate_rows(allocator, kBlock, kBlock)) {}
};

struct AttentionWorkspace {
  VectorRows k, v;  ///< Packed, for all groups, with each block from the row of its first place.
  PerThread<QueryBlock> queries;

  AttentionWorkspace(const AttentionShape& shape, const BlockedBatch& batch, int threads,
                     WorkspaceAllocator& allocator)
      : k(allocate_rows(allocator, batch.groups() * shape.seq_len, shape.head_dim)),
        v(allocate_rows(allocator, batch.groups() * shape.seq_len, shape.value_width())),
        queries(threads, allocator, shape) {}
};

/// Online softmax: each block of keys rescales what the earlier blocks have summed.
template <class Fma, class T>
class GroupForward {
 public:
  GroupForward(const AttentionShape& shape, const BlockedBatch& batch, int64_t group,
               const AttentionWorkspace& buffers, int thread)
      : shape_(shape),
        sequence_(batch.sequence_of(group)),
        kv_head_(batch.kv_head_of(group)),
        heads_(batch.heads_of(group)),
        k_(dense<Fma>(buffers.k).from(group * shape.seq_len)),
        v_(buffers.v.from(group * shape.seq_len)),
        own_(buffers.queries.of(thread, shape)) {}

  void pack_keys(const Qkv& in, int64_t block) const {
    const Range tokens = sequence_.blocks[block].key_rows(sequence_.index);
    const int64_t place = sequence_.blocks[block].places.begin;
    pack_along<Fma>(head_of<T>(in.k, tokens, kv_head_, shape_.head_dim), k_.from(place));
    pack_across<Fma>(head_of<T>(in.v, tokens, kv_head_, shape_.value_width()), v_.from(place));
  }

  void run(const SequenceBlock& queries, const View& q, const View& y, const View& logsumexp) {
    const Range tokens = queries.query_rows(sequence_.index);
    const BlockMask mask(sequence_, queries);
    for (int64_t head = heads_.begin; head < heads_.end; ++head) {
      pack_lanes<Fma>(head_of<T>(q, tokens, head, shape_.head_dim), own_.rows, own_.q_lanes);
      attend(mask, tokens.size());
      transpose(own_.y_lanes, shape_.value_width(), tokens.size(), own_.rows);
      write_head(own_.rows, 1, head_of<T>(y, tokens, head, shape_.value_width()));
      for (int64_t i = 0; i < tokens.size(); ++i) {
        row(logsumexp, tokens.begin + i)[head] =
            maxima_[i] * std::numbers::ln2_v<float> + std::log(sums_[i]);
      }
    }
  }

 private:
  static constexpr int kSteps = Fma::kSteps;

  HWY_NOINLINE void attend(const BlockMask& mask, int64_t queries) {
    const int64_t width = shape_.head_dim, value_width = shape_.value_width();
    // The first maximum is finite, so that keys which are all hidden change nothing.
    maxima_.fill(std::numeric_limits<float>::lowest());
    sums_.fill(0);
    std::fill_n(own_.y_lanes.data, value_width * kBlock, 0.0F);
    mask.for_visible_keys(
        mask.seen(), [&](int64_t /*block*/, int64_t first, Range keys, Range lanes) HWY_ATTR {
          // The values are packed kSteps keys to a row, and a block begins a row.
          const int64_t word = keys.begin - first + first / kSteps;
          const VectorRows scores = own_.scores.from(0, lanes.begin);
          tile_matmul<Fma>(k_.from(keys.begin).scalars(), own_.q_lanes.from(0, lanes.begin), scores,
                           keys.size(), lanes.size(), width, Write::Overwrite);
          mask.hide(own_.scores, keys, lanes);
          for (int64_t lane = lanes.begin; lane < lanes.end; lane += kLanes)
            weigh(lane, keys.size());
          tile_matmul<Fma>(v_.from(word).scalars().transposed(), scores,
                           own_.y_lanes.from(0, lanes.begin), value_width, lanes.size(),
                           keys.size(), Write::Accumulate);
        });
    for (int64_t lane = 0; lane < queries; lane += kLanes)
      rescale(lane, hn::Div(splat(1), load(&sums_[lane])));
  }

  /// Replaces one vector of queries' scores with their weights, packed for a sum over the keys.
  HWY_FLATTEN void weigh(int64_t lane, int64_t keys) {
    const VectorRows scores{own_.scores.data + lane, kBlock};
    const Vec scale = splat(log2_scale(shape_));
    Vec top = splat(-INFINITY);
    for (int64_t key = 0; key < keys; key += kKeysAtOnce) {
      const auto score = [&](int i) INLINED { return load(scores[key + i]); };
      top = hn::Max(top, hn::Max(hn::Max(score(0), score(1)), hn::Max(score(2), score(3))));
    }
    const Vec old_max = load(&maxima_[lane]);
    const Vec new_max = hn::Max(old_max, hn::Mul(top, scale));
    const Vec shrink = exp2<float>(hn::Sub(old_max, new_max));
    Vec sum = hn::Mul(load(&sums_[lane]), shrink);
    for (int64_t key = 0; key < keys; key += kKeysAtOnce) {
      std::array<Vec, kKeysAtOnce> w;
      unroll<kKeysAtOnce>([&](int i) INLINED {
        w[i] = exp2<T>(hn::MulSub(load(scores[key + i]), scale, new_max));
      });
      store_across<Fma>(w, scores.from(key / kSteps));
      sum = hn::Add(sum, hn::Add(hn::Add(w[0], w[1]), hn::Add(w[2], w[3])));
    }
    store(new_max, &maxima_[lane]);
    store(sum, &sums_[lane]);
    if (!hn::AllTrue(Floats{}, hn::Eq(old_max, new_max))) rescale(lane, shrink);
  }

  HWY_INLINE void rescale(int64_t lane, Vec factor) {
    const VectorRows y{own_.y_lanes.data + lane, kBlock};
    const int64_t width = shape_.value_width();
    for (int64_t e = 0; e < width; ++e) store(hn::Mul(load(y[e]), factor), y[e]);
  }

  const AttentionShape& shape_;
  BlockedSequence sequence_;
  int64_t kv_head_;
  Range heads_;
  VectorRows k_, v_;
  QueryBlock own_;
  std::array<float, kBlock> maxima_{}, sums_{};  // The maxima are of scores times `log2_scale`.
};

void attention_forward(const AttentionShape& shape, const Qkv& in, const View& positions,
                       const View& y, const View& logsumexp, Address workspace) {
  if (in.k.size() == 0) return;
  const BlockedBatch batch(shape, in, positions);
  const int64_t blocks = std::ssize(batch.blocks);
  WorkspaceAllocator allocator(workspace);
  const AttentionWorkspace buffers(shape, batch, thread_count(), allocator);
  with_fma(in.q.dtype, [&]<class Fma, class T>() HWY_ATTR {
    const auto pass = [&](int64_t task, int thread) HWY_ATTR {
      return GroupForward<Fma, T>(shape, batch, task / blocks, buffers, thread);
    };
    parallel_for(batch.groups() * blocks, [&](Range share, int thread) HWY_ATTR {
      for (int64_t task = share.begin; task < share.end; ++task)
        pass(task, thread).pack_keys(in, task % blocks);
    });
    // The shortest tasks come last, so that the threads finish together.
    parallel_tasks(batch.groups() * blocks, [&](int64_t task, int thread) HWY_ATTR {
      const SequenceBlock& queries = batch.blocks[blocks - 1 - task % blocks];
      if (queries.has_queries) pass(task, thread).run(queries, in.q, y, logsumexp);
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(attention_forward);

int64_t attention_forward_workspace(const AttentionShape& shape, const Qkv& in, int threads) {
  return workspace_bytes_aligned<HWY_NAMESPACE::AttentionWorkspace>(
      kAlignment, shape, BlockedBatch(shape, in), threads);
}

void attention_forward(const AttentionShape& shape, const Qkv& in, const View& positions,
                       const View& y, const View& logsumexp, Address workspace) {
  HWY_DYNAMIC_DISPATCH(attention_forward)(shape, in, positions, y, logsumexp, workspace);
}

}  // namespace braid::cpu
#endif
