// A matrix-vector product is bound by memory. One core reads fastest in order, so each thread takes
// its rows one at a time, as one long run, and prefetches ahead in it.

#include "braid/backend/cpu/kernels/matmul/matvec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/matmul/matvec.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

HWY_API float dot_and_prefetch(const float* weights, const float* x, int64_t count) {
  constexpr int64_t kAhead = 2048;
  auto sums = zeros<4>();
  const auto add = [&](Vec& sum, auto at)
                       INLINED { sum = hn::MulAdd(load(weights, at), load(x, at), sum); };
  const int64_t whole = count - count % (4 * kLanes);
  for (int64_t first = 0; first < whole; first += 4 * kLanes) {
    unroll<4>([&](int i) INLINED {
      if (i * kLanes % kMaxLanes == 0) __builtin_prefetch(weights + first + i * kLanes + kAhead);
      add(sums[i], Whole{first + i * kLanes});
    });
  }
  for_vectors({whole, count}, [&](auto at) INLINED { add(sums[0], at); });
  return sum_lanes(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void matvec(const View& matrix, const View& x, const View& y, Write write) {
  parallel_for(matrix.rows, [&](Range share, int) HWY_ATTR {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const float product = dot_and_prefetch(row(matrix, i), row(x), matrix.columns);
      row(y)[i] = write == Write::Accumulate ? row(y)[i] + product : product;
    }
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(matvec);

void matvec(const View& matrix, const View& x, const View& y, Write write) {
  HWY_DYNAMIC_DISPATCH(matvec)(matrix, x, y, write);
}

}  // namespace braid::cpu
#endif
