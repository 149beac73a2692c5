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

#include "braid/backend/cpu/kernels/attention/tasks.h"
#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/simd/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// A head's rows lie far apart, so the processor does not fetch them ahead by itself.
constexpr int64_t kRowsAhead = 12;

/// Which keys each query of a block sees.
class BlockMask {
 public:
  BlockMask(const HeadTask& task, const SequenceBlock& queries)
      : queries_(queries.places), seen_(task.blocks(task.sequence.seen_by(queries))) {
    for (int64_t i = 0; i < kBlock; ++i) {
      first_keys_[i] = task.sequence.first_key(queries, std::min(i, queries_.size() - 1));
    }
  }

  /// Calls `visit(block, keys, lanes)` for the keys of each block that some queries see, with those
  /// queries' lanes. The block on the diagonal comes in two halves, which skips a quarter of it.
  template <class Visit>
  HWY_INLINE void for_visible_keys(const Visit& visit) const {
    for (const SequenceBlock& block : seen_) {
      const Range places{std::max(block.places.begin, first_keys_[0]), block.places.end};
      for_blocks(places, &block == &seen_.back() ? kBlock / 2 : kBlock, [&](Range keys) HWY_ATTR {
        Range lanes{std::max<int64_t>(keys.begin - queries_.begin, 0), queries_.size()};
        while (first_keys_[lanes.end - 1] >= keys.end) --lanes.end;
        visit(block, keys, lanes);
      });
    }
  }

  /// Gives no weight to the keys that a query does not see. `scores` is [keys, kBlock].
  void hide(VectorRows scores, Range keys, Range lanes) const {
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

  Range queries_;
  std::span<const SequenceBlock> seen_;
  std::array<int64_t, kBlock> first_keys_{};  // The lanes after the last query repeat its key.
};

/// Runs `Head(shape, allocator).run<T>(task, in, operands...)` for every task, on all threads.
template <class Head, class... Operands>
void for_heads(const AttentionShape& shape, Address workspace, const Qkv& in, const View& positions,
               const Operands&... operands) {
  if (in.k.size() == 0) return;
  const HeadTasks tasks(shape, in, positions, Head::kMatmuls);
  with_type(in.q.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(tasks.work(), [&](Range share, int thread) HWY_ATTR {
      WorkspaceAllocator allocator(workspace +
                                   thread * workspace_bytes_aligned<Head>(kAlignment, shape));
      Head head(shape, allocator);
      for (const HeadTask& task : tasks.in(share)) head.template run<T>(task, in, operands...);
    });
  });
}

inline VectorRows allocate_rows(WorkspaceAllocator& allocator, int64_t rows, int64_t columns) {
  const int64_t stride = round_up(columns, kMaxLanes);
  return {allocator.floats(round_up(rows, kMaxLanes) * stride), stride};
}

/// Copies one head of some tokens into f32 rows, padded with zeros to whole vectors.
template <class T>
HWY_FLATTEN void read_head(const View& from, Range tokens, int64_t head, int64_t width, float scale,
                           VectorRows to) {
  for (int64_t t = 0; t < tokens.size(); ++t) {
    const T* in = row<T>(from, tokens.begin + t) + head * width;
    for_vectors(width, [&](auto at) INLINED {
      __builtin_prefetch(in + kRowsAhead * from.columns + at.index);
      store(hn::Mul(load(in, at), splat(scale)), to[t] + at.index);
    });
  }
}

/// Reads the keys or values that a task needs, each into the row of its place.
template <class T>
void read_keys(const View& from, const HeadTask& task, int64_t width, VectorRows to) {
  for (const SequenceBlock& block : task.key_blocks()) {
    read_head<T>(from, block.key_rows(task.sequence.index), task.kv_head, width, 1,
                 to.from(block.places.begin));
  }
}

template <class T>
HWY_FLATTEN void write_head(VectorRows from, float scale, const View& to, Range tokens,
                            int64_t head, int64_t width) {
  for (int64_t t = 0; t < tokens.size(); ++t) {
    T* out = row<T>(to, tokens.begin + t) + head * width;
    for_vectors(width, [&](auto at) INLINED {
      __builtin_prefetch(out + kRowsAhead * to.columns + at.index);
      store(hn::Mul(load(from[t] + at.index), splat(scale)), out, at);
    });
  }
}

/// `rows` and `columns` are rounded up to a multiple of four.
inline void transpose(VectorRows from, int64_t rows, int64_t columns, VectorRows to) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) to[c][r] = from[r][c];
  }
#else
  const hn::Full128<float> four;
  for (int64_t r = 0; r < rows; r += 4) {
    for (int64_t c = 0; c < columns; c += 4) {
      const auto line = [&](int i) INLINED { return hn::LoadU(four, from[r + i] + c); };
      const auto low_even = hn::InterleaveLower(four, line(0), line(2));
      const auto low_odd = hn::InterleaveLower(four, line(1), line(3));
      const auto high_even = hn::InterleaveUpper(four, line(0), line(2));
      const auto high_odd = hn::InterleaveUpper(four, line(1), line(3));
      hn::StoreU(hn::InterleaveLower(four, low_even, low_odd), four, to[c] + r);
      hn::StoreU(hn::InterleaveUpper(four, low_even, low_odd), four, to[c + 1] + r);
      hn::StoreU(hn::InterleaveLower(four, high_even, high_odd), four, to[c + 2] + r);
      hn::StoreU(hn::InterleaveUpper(four, high_even, high_odd), four, to[c + 3] + r);
    }
  }
#endif
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
