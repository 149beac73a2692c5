#include "braid/kernels/embedding.h"

#include "braid/kernels/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/kernels/embedding.cpp"
#include <hwy/foreach_target.h>

#include "braid/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

void embedding_forward(const View& tokens, const View& table, const View& y) {
  with_type(y.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(y.rows, [&](Range share, int) HWY_ATTR {
      for (int64_t t = share.begin; t < share.end; ++t) {
        const float* from = row(table, *row<int32_t>(tokens, t));
        T* to = row<T>(y, t);
        for_vectors(y.columns, [&](auto at) INLINED { store(load(from, at), to, at); });
      }
    });
  });
}

// Threads share out channels, not tokens: no two add to one element, however often a token recurs.
void embedding_backward(const View& tokens, const View& dy, const View& d_table, Write write) {
  if (write == Write::Overwrite) fill(d_table, 0);
  with_type(dy.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(dy.columns, kMaxLanes, [&](Range channels, int) HWY_ATTR {
      for (int64_t t = 0; t < dy.rows; ++t) {
        const T* from = row<T>(dy, t);
        float* to = row(d_table, *row<int32_t>(tokens, t));
        for_vectors(channels,
                    [&](auto at) INLINED { store(load(from, at), to, at, Write::Accumulate); });
      }
    });
  });
}

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels {

HWY_EXPORT(embedding_forward);
HWY_EXPORT(embedding_backward);

void embedding_forward(const View& tokens, const View& table, const View& y) {
  HWY_DYNAMIC_DISPATCH(embedding_forward)(tokens, table, y);
}

void embedding_backward(const View& tokens, const View& dy, const View& d_table, Write write) {
  HWY_DYNAMIC_DISPATCH(embedding_backward)(tokens, dy, d_table, write);
}

}  // namespace braid::kernels
#endif
