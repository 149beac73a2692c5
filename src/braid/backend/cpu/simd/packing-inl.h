// Packs parts of matrices into the words that a tile_matmul reads.

#if defined(BRAID_CPU_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_PACKING_INL_H
#undef BRAID_CPU_PACKING_INL_H
#else
#define BRAID_CPU_PACKING_INL_H
#endif

#include "braid/backend/cpu/simd/bf16_pairs-inl.h"
#include "braid/backend/cpu/simd/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// Some columns of some rows of a view.
template <class T>
struct Patch {
  T* data;
  int64_t stride, rows, columns;

  Patch(const View& view, Range of_rows, Range of_columns)
      : data(row<T>(view, of_rows.begin) + of_columns.begin),
        stride(view.columns),
        rows(of_rows.size()),
        columns(of_columns.size()) {}

  T* operator[](int64_t index) const { return data + index * stride; }

  /// The rows lie far apart, so the processor does not fetch them ahead by itself.
  HWY_INLINE void prefetch(int64_t index, int64_t column) const {
    constexpr int64_t kRowsAhead = 12;
    __builtin_prefetch(data + (index + kRowsAhead) * stride + column);
  }
};

/// Packs for a sum over the columns: a word holds neighbours in a row. Zeros fill the last vector.
template <class Fma, class T>
HWY_NOINLINE HWY_FLATTEN void pack_along(Patch<T> from, VectorRows to) {
  for (int64_t r = 0; r < from.rows; ++r) {
    for_vectors(from.columns, [&](auto at) INLINED {
      from.prefetch(r, at.index);
      Fma::store_steps(load(from[r], at), to[r], at.index);
    });
  }
}

/// Packs for a sum over the rows: a word holds neighbours in a column. Zeros fill the last word,
/// and the last vector.
template <class Fma, class T>
HWY_NOINLINE HWY_FLATTEN void pack_across(Patch<T> from, VectorRows to) {
  for (int64_t r = 0; r < from.rows; r += Fma::kSteps) {
    for_vectors(from.columns, [&](auto at) INLINED {
      std::array<Vec, Fma::kSteps> steps;
      unroll<Fma::kSteps>([&](int i) INLINED {
        from.prefetch(r + i, at.index);
        steps[i] = r + i < from.rows ? load(from[r + i], at) : zero();
      });
      store(Fma::join(steps), to[r / Fma::kSteps] + at.index);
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

/// Calls `body.operator()<Fma, T>()` with the elements of `dtype`, and the fastest Fma for them.
template <class Body>
void with_fma(DType dtype, const Body& body) {
#if HWY_TARGET == HWY_AVX3
  if (dtype == DType::BF16 && pairs_are_fast()) return body.template operator()<PairFma, Bf16>();
#endif
  with_type(dtype, [&]<class T>(T) HWY_ATTR { body.template operator()<FloatFma, T>(); });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
