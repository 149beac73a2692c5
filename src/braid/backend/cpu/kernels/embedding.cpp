#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/embedding.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

void embedding_forward(const View& tokens, const View& table, const View& y,
                       int64_t first_token_id) {
  with_type(y.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(y.rows, [&](Range share, int) HWY_ATTR {
      for (int64_t t = share.begin; t < share.end; ++t) {
        const int64_t entry = *row<int32_t>(tokens, t) - first_token_id;
        T* to = row<T>(y, t);
        if (!Range{0, table.rows}.contains(entry)) {
          std::fill_n(to, y.columns, T{});
          continue;
        }
        with_type(table.dtype, [&]<class Weight>(Weight) HWY_ATTR {
          const Weight* from = row<Weight>(table, entry);
          for_vectors(y.columns, [&](auto at) INLINED { store(load(from, at), to, at); });
        });
      }
    });
  });
}

// A thread owns pieces of the table's rows, so no two add to one element. A row's pieces go to
// different threads, which spreads a token that recurs often.
void embedding_backward(const View& tokens, const View& dy, const View& d_table, Write write,
                        int64_t first_token_id) {
  if (write == Write::Overwrite) fill(d_table, 0);
  with_type(dy.dtype, [&]<class T>(T) HWY_ATTR {
    const int64_t threads = thread_count();
    parallel_for(threads, [&](Range, int thread) HWY_ATTR {
      constexpr int64_t kPiece = 4 * kMaxLanes;
      for (int64_t t = 0; t < dy.rows; ++t) {
        const int64_t entry = *row<int32_t>(tokens, t) - first_token_id;
        if (!Range{0, d_table.rows}.contains(entry)) continue;
        const T* from = row<T>(dy, t);
        float* to = row(d_table, entry);
        for (int64_t first = (entry + thread) % threads * kPiece; first < dy.columns;
             first += threads * kPiece) {
          for_vectors({first, std::min(first + kPiece, dy.columns)},
                      [&](auto at) INLINED { store(load(from, at), to, at, Write::Accumulate); });
        }
      }
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(embedding_forward);
HWY_EXPORT(embedding_backward);

void embedding_forward(const View& tokens, const View& table, const View& y,
                       int64_t first_token_id) {
  HWY_DYNAMIC_DISPATCH(embedding_forward)(tokens, table, y, first_token_id);
}

int64_t embedding_backward_workspace(const View& /*dy*/) { return 0; }

void embedding_backward(const View& tokens, const View& dy, const View& d_table, Write write,
                        int64_t first_token_id, Address /*workspace*/) {
  HWY_DYNAMIC_DISPATCH(embedding_backward)(tokens, dy, d_table, write, first_token_id);
}

}  // namespace braid::cpu
#endif
