#include <bit>
#include <vector>

#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/routing.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {
namespace {

using Keys = hn::RebindToSigned<Floats>;

/// The key of a score that is already chosen, and of the padding.
constexpr int32_t kTaken = INT32_MIN;

/// An integer that sorts as the score does. A NaN's lies just above kTaken.
HWY_INLINE int32_t key_of(float score) {
  const auto bits = std::bit_cast<int32_t>(score);
  const int32_t magnitude = bits & INT32_MAX;
  return magnitude > 0x7F800000 ? kTaken + 1 : bits < 0 ? -magnitude : magnitude;
}

/// The place of the first of the highest keys. `count` is a multiple of kLanes.
int64_t first_highest(const int32_t* keys, int64_t count) {
  auto highest = hn::Set(Keys{}, kTaken);
  for (int64_t i = 0; i < count; i += kLanes)
    highest = hn::Max(highest, hn::LoadU(Keys{}, keys + i));
  highest = hn::MaxOfLanes(Keys{}, highest);
  for (int64_t i = 0;; i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(Keys{}, hn::Eq(hn::LoadU(Keys{}, keys + i), highest));
    if (lane >= 0) return i + lane;
  }
}

HWY_INLINE int64_t listed_row(const View& rows, int64_t i) {
  return rows ? *row<int32_t>(rows, i) : i;
}

/// Calls `body` for each row of `matrix`. A small matrix is not worth waking the other threads.
template <class Body>
void for_rows(const View& matrix, const Body& body) {
  constexpr int64_t kFewElements = 1 << 14;
  const auto run = [&](Range share, int) HWY_ATTR {
    for (int64_t i = share.begin; i < share.end; ++i) body(i);
  };
  matrix.size() <= kFewElements ? run({0, matrix.rows}, 0) : parallel_for(matrix.rows, run);
}

}  // namespace

void top_k(const View& scores, int64_t k, const View& chosen) {
  const int64_t experts = scores.columns, padded = round_up(experts, kLanes);
  // A gap keeps the threads' keys on different cache lines.
  const int64_t stride = padded + 2 * kMaxLanes;
  std::vector<int32_t> all_keys(thread_count() * stride, kTaken);
  parallel_for(scores.rows, [&](Range share, int thread) HWY_ATTR {
    int32_t* keys = all_keys.data() + thread * stride;
    for (int64_t t = share.begin; t < share.end; ++t) {
      const float* from = row(scores, t);
      for (int64_t e = 0; e < experts; ++e) keys[e] = key_of(from[e]);
      for (int64_t i = 0; i < k; ++i) keys[first_highest(keys, padded)] = kTaken;
      float* to = row(chosen, t);
      for (int64_t e = 0; e < experts; ++e) to[e] = keys[e] == kTaken ? 1 : 0;
    }
  });
}

void gather_rows(const View& from, const View& rows, Range columns, const View& to) {
  with_type(from.dtype, [&]<class From>(From) HWY_ATTR {
    with_type(to.dtype, [&]<class To>(To) HWY_ATTR {
      for_rows(to, [&](int64_t i) HWY_ATTR {
        To* out = row<To>(to, i);
        const int64_t count = !rows || i < rows.rows ? columns.size() : 0;
        std::fill(out + count, out + to.columns, To{});
        if (count == 0) return;
        const From* in = row<From>(from, listed_row(rows, i)) + columns.begin;
        if constexpr (std::is_same_v<From, To>) {
          std::copy_n(in, count, out);
        } else {
          for_vectors(count, [&](auto at) INLINED { store(load(in, at), out, at); });
        }
      });
    });
  });
}

void scatter_add_rows(const View& from, const View& rows, Range columns, const View& to) {
  if (columns.empty()) return;
  with_type(from.dtype, [&]<class From>(From) HWY_ATTR {
    with_type(to.dtype, [&]<class To>(To) HWY_ATTR {
      for_rows(rows ? from.slice({0, rows.rows}) : from, [&](int64_t i) HWY_ATTR {
        const From* in = row<From>(from, i);
        To* out = row<To>(to, listed_row(rows, i)) + columns.begin;
        for_vectors(columns.size(),
                    [&](auto at) INLINED { store(load(in, at), out, at, Write::Accumulate); });
      });
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(top_k);
HWY_EXPORT(gather_rows);
HWY_EXPORT(scatter_add_rows);

void top_k(const View& scores, int64_t k, const View& chosen) {
  HWY_DYNAMIC_DISPATCH(top_k)(scores, k, chosen);
}

// A block of rows stays in the cache while each of a thread's groups reads its columns.
void list_routed(const View& weights, const View& lists, const View& counts) {
  constexpr int64_t kBlockRows = 64;
  parallel_for(lists.rows, [&](Range groups, int) {
    int32_t* all_counts = pointer<int32_t>(counts.address);
    std::fill(all_counts + groups.begin, all_counts + groups.end, 0);
    for_blocks({0, weights.rows}, kBlockRows, [&](Range block) {
      for (int64_t g = groups.begin; g < groups.end; ++g) {
        const Range group = split(weights.columns, lists.rows, g);
        int32_t count = all_counts[g];
        for (int64_t t = block.begin; t < block.end; ++t) {
          const float* of_token = row(weights, t);
          bool is_routed = false;
          for (int64_t e = group.begin; e < group.end; ++e) is_routed |= of_token[e] != 0;
          if (is_routed) row<int32_t>(lists, g)[count++] = static_cast<int32_t>(t);
        }
        all_counts[g] = count;
      }
    });
  });
}

void gather_rows(const View& from, const View& rows, Range columns, const View& to) {
  HWY_DYNAMIC_DISPATCH(gather_rows)(from, rows, columns, to);
}

void scatter_add_rows(const View& from, const View& rows, Range columns, const View& to) {
  HWY_DYNAMIC_DISPATCH(scatter_add_rows)(from, rows, columns, to);
}

void download(const View& from, std::span<int32_t> to) {
  std::copy_n(row<int32_t>(from), to.size(), to.begin());
}

}  // namespace braid::cpu
#endif
