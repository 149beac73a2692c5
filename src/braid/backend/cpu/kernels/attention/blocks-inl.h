// What attention's two passes share. Both work on 64 queries by 64 keys at a time, with a query in
// each lane: a softmax then needs no sum across lanes, and a head may have any width.

#if defined(BRAID_CPU_ATTENTION_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_ATTENTION_BLOCKS_INL_H
#undef BRAID_CPU_ATTENTION_BLOCKS_INL_H
#else
#define BRAID_CPU_ATTENTION_BLOCKS_INL_H
#endif

#include <algorithm>
#include <array>
#include <numbers>

#include "braid/backend/cpu/kernels/attention/tasks.h"
#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/simd/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// The softmax takes so many keys at once: a multiple of any Fma's steps.
constexpr int kKeysAtOnce = 4;

/// Which keys each query of a block sees.
class BlockMask {
 public:
  BlockMask(const BlockedSequence& sequence, const SequenceBlock& queries)
      : blocks_(sequence.blocks), queries_(queries.places), seen_(sequence.seen_by(queries)) {
    for (int64_t i = 0; i < kBlock; ++i)
      first_keys_[i] = sequence.first_key(queries, std::min(i, queries_.size() - 1));
  }

  Range seen() const { return seen_; }

  /// For each of the `blocks` that some queries see, calls `visit(block, first, keys, lanes)` with
  /// the places of the keys, the first one's row in the block, and those queries' lanes. The block
  /// on the diagonal comes in two halves, which skips a quarter of it.
  template <class Visit>
  HWY_INLINE void for_visible_keys(Range blocks, const Visit& visit) const {
    const Range visited = intersect(seen_, blocks);
    for (int64_t block = visited.begin; block < visited.end; ++block) {
      const Range all = blocks_[block].places;
      const int64_t skipped = std::max<int64_t>(first_keys_[0] - all.begin, 0);
      const Range places{all.begin + skipped / kKeysAtOnce * kKeysAtOnce, all.end};
      for_blocks(places, block + 1 == seen_.end ? kBlock / 2 : kBlock, [&](Range keys) HWY_ATTR {
        Range lanes{std::max<int64_t>(keys.begin - queries_.begin, 0), queries_.size()};
        while (first_keys_[lanes.end - 1] >= keys.end) --lanes.end;
        visit(block, keys.begin - all.begin, keys, lanes);
      });
    }
  }

  /// Gives no weight to the keys that a query does not see, nor to those that round the keys up to
  /// a multiple of kKeysAtOnce. `scores` is [keys, kBlock].
  void hide(VectorRows scores, Range keys, Range lanes) const {
    std::fill(scores[keys.size()], scores[round_up(keys.size(), kKeysAtOnce)], -INFINITY);
    if (keys.begin >= queries_.begin) hide_future(scores.from(0, lanes.begin), keys.size());
    for (int64_t lane = lanes.begin; lane < lanes.end; lane += kLanes) {
      const int64_t most_hidden = std::min(first_keys_[lane + kLanes - 1], keys.end) - keys.begin;
      if (most_hidden <= 0) continue;
      std::array<float, kLanes> counts{};
      for (int64_t i = 0; i < kLanes; ++i)
        counts[i] = static_cast<float>(first_keys_[lane + i] - keys.begin);
      const Vec hidden = load(counts.data());
      for (int64_t key = 0; key < most_hidden; ++key) {
        float* score = scores[key] + lane;
        const auto is_hidden = hn::Lt(splat(static_cast<float>(key)), hidden);
        store(hn::IfThenElse(is_hidden, splat(-INFINITY), load(score)), score);
      }
    }
  }

 private:
  static void hide_future(VectorRows scores, int64_t count) {
    for (int64_t key = 1; key < count; ++key) {
      float* hidden = scores[key];
      for_vectors(key, [&](auto at) INLINED {
        store(pad(splat(-INFINITY), at, load(hidden + at.index)), hidden + at.index);
      });
    }
  }

  std::span<const SequenceBlock> blocks_;
  Range queries_, seen_;
  std::array<int64_t, kBlock> first_keys_{};  // The lanes after the last query repeat its key.
};

/// The scores' factor for a softmax in base 2.
inline float log2_scale(const AttentionShape& shape) {
  return shape.score_scale() * std::numbers::log2e_v<float>;
}

/// Room for rows of a head in f32, so that its size does not depend on the Fma.
inline VectorRows allocate_rows(WorkspaceAllocator& allocator, int64_t rows, int64_t columns) {
  const int64_t stride = round_up(columns, kMaxLanes);
  return {allocator.floats(round_up(rows, kMaxLanes) * stride), stride};
}

/// `rows` without the gaps that `pack_along` would leave between them.
template <class Fma>
VectorRows dense(VectorRows rows) {
  return {rows.data, rows.stride / Fma::kSteps};
}

template <class T>
Patch<T> head_of(const View& view, Range tokens, int64_t head, int64_t width) {
  return {view, tokens, {head * width, (head + 1) * width}};
}

/// Packs a block of queries as [word, query], by way of `scratch`. Unused lanes get zeros.
template <class Fma, class T>
void pack_lanes(Patch<T> from, VectorRows scratch, VectorRows to) {
  pack_along<Fma>(from, scratch);
  std::fill(scratch[from.rows], scratch[round_up(from.rows, kMaxLanes)], 0.0F);
  transpose(scratch, round_up(from.rows, kMaxLanes), ceil_div(from.columns, Fma::kSteps), to);
}

/// Stores a vector for each of some keys, packed for a sum over the keys.
template <class Fma>
HWY_API void store_across(const std::array<Vec, kKeysAtOnce>& values, VectorRows to) {
  unroll<kKeysAtOnce / Fma::kSteps>([&](int word) INLINED {
    std::array<Vec, Fma::kSteps> steps;
    unroll<Fma::kSteps>([&](int i) INLINED { steps[i] = values[word * Fma::kSteps + i]; });
    store(Fma::join(steps), to[word]);
  });
}

template <class T>
HWY_FLATTEN void write_head(VectorRows from, float scale, Patch<T> to) {
  for (int64_t t = 0; t < to.rows; ++t) {
    for_vectors(to.columns, [&](auto at) INLINED {
      to.prefetch(t, at.index);
      store(hn::Mul(load(from[t] + at.index), splat(scale)), to[t], at);
    });
  }
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
