// A matmul for operands that already lie in one core's cache, inside a fused kernel or a
// blocked matmul.

#if defined(BRAID_CPU_TILE_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_TILE_MATMUL_INL_H
#undef BRAID_CPU_TILE_MATMUL_INL_H
#else
#define BRAID_CPU_TILE_MATMUL_INL_H
#endif

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// A matrix whose elements are read one at a time, so it can be transposed for free.
struct ScalarMatrix {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;

  ScalarMatrix transposed() const { return {data, column_stride, row_stride}; }
};

/// A matrix whose rows are read or written in whole vectors.
struct VectorRows {
  float* data;
  int64_t stride;

  float* operator[](int64_t row) const { return data + row * stride; }
  VectorRows from(int64_t row, int64_t column = 0) const {
    return {data + row * stride + column, stride};
  }
  ScalarMatrix scalars() const { return {data, stride, 1}; }
};

/// A matmul's multiply-add. Its operands are made of words of 32 bits, each of which holds kSteps
/// consecutive steps of a sum.
struct FloatFma {
  static constexpr int kSteps = 1;

  static HWY_INLINE Vec add(Vec a, Vec b, Vec sum) { return hn::MulAdd(a, b, sum); }
  /// A vector of words, from a vector for each step.
  static HWY_INLINE Vec join(const std::array<Vec, kSteps>& steps) { return steps[0]; }
  /// Stores a vector of consecutive steps, from step `first` on, into a row of words.
  static HWY_INLINE void store_steps(Vec steps, float* row, int64_t first) {
    store(steps, row + first);
  }
};

/// Adds a b to kRows x kVectors sums, which stay in registers. `each_step` runs at each depth.
template <int kRows, int kVectors, class Fma, class EachStep>
HWY_API void add_products(ScalarMatrix a, VectorRows b, int64_t depth,
                          std::array<Vec, size_t{kRows} * kVectors>& sums,
                          const EachStep& each_step) {
  for (int64_t k = 0; k < depth; ++k) {
    each_step();
    std::array<Vec, kVectors> right;
    unroll<kVectors>([&](int v) INLINED { right[v] = load(b[k] + v * kLanes); });
    unroll<kRows>([&](int r) INLINED {
      const Vec left = splat(a.data[r * a.row_stride + k * a.column_stride]);
      unroll<kVectors>([&](int v) INLINED {
        sums[r * kVectors + v] = Fma::add(left, right[v], sums[r * kVectors + v]);
      });
    });
  }
}

template <int kRows, int kVectors, class Fma, class EachStep>
HWY_API void register_matmul(ScalarMatrix a, VectorRows b, VectorRows c, int64_t depth, Write write,
                             const EachStep& each_step) {
  auto sums = zeros<kRows * kVectors>();
  const auto place = [&](int i) INLINED { return c[i / kVectors] + i % kVectors * kLanes; };
  if (write == Write::Accumulate) {
    unroll<kRows * kVectors>([&](int i) INLINED { sums[i] = load(place(i)); });
  }
  add_products<kRows, kVectors, Fma>(a, b, depth, sums, each_step);
  unroll<kRows * kVectors>([&](int i) INLINED { store(sums[i], place(i)); });
}

/// Covers `count` items with pieces of the sizes kSizes, largest first: `body(size, first)`.
template <int... kSizes, class Body>
HWY_API void cover(int64_t count, const Body& body) {
  int64_t first = 0;
  const auto take = [&](auto size) INLINED {
    for (; first + size <= count; first += size) body(size, first);
  };
  (take(std::integral_constant<int, kSizes>{}), ...);
}

/// The vectors across one register_matmul.
constexpr int kMatmulWidth = kManyRegisters ? 4 : 2;

/// kVectors columns of a tile_matmul. It is inlined, so that strides that are constant cost
/// nothing.
template <int kVectors, class Fma, class EachStep>
HWY_API void strip_matmul(ScalarMatrix a, VectorRows b, VectorRows c, int64_t rows, int64_t depth,
                          Write write, const EachStep& each_step) {
  cover<6, 4, 1>(rows, [&](auto height, int64_t r) INLINED {
    register_matmul<height(), kVectors, Fma>(
        {a.data + r * a.row_stride, a.row_stride, a.column_stride}, b, c.from(r), depth, write,
        each_step);
  });
}

/// c [rows, columns] = or += a [rows, steps] b [steps, columns]. The columns are rounded up to
/// whole vectors, and the steps to whole words.
template <class Fma>
HWY_NOINLINE void tile_matmul(ScalarMatrix a, VectorRows b, VectorRows c, int64_t rows,
                              int64_t columns, int64_t steps, Write write) {
  cover<kMatmulWidth, 2, 1>(ceil_div(columns, kLanes), [&](auto width, int64_t v) INLINED {
    strip_matmul<width(), Fma>(a, b.from(0, v * kLanes), c.from(0, v * kLanes), rows,
                               ceil_div(steps, Fma::kSteps), write, [] {});
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
