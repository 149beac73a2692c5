#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/rope.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {
namespace {

/// Rotates channel i with channel i + half. `angles` is a row of the table.
template <class T>
HWY_INLINE void rotate_halves(const T* in, const float* angles, int64_t half, float sign, T* out) {
  for_vectors(half, [&](auto at) INLINED {
    const Vec cos = load(angles, at);
    const Vec sin = hn::Mul(load(angles + half, at), splat(sign));
    const Vec a = load(in, at);
    const Vec b = load(in + half, at);
    store(hn::NegMulAdd(b, sin, hn::Mul(a, cos)), out, at);
    store(hn::MulAdd(a, sin, hn::Mul(b, cos)), out + half, at);
  });
}

/// Rotates channel 2i with channel 2i + 1. They pass through arrays of f32, on which the compiler
/// vectorises the plain loop.
template <class T>
void rotate_neighbours(const T* in, const float* angles, int64_t half, float sign, T* out) {
  constexpr int64_t kMostPairs = 64;
  std::array<float, 2 * kMostPairs> before, after;
  for (int64_t first = 0; first < half; first += kMostPairs) {
    const int64_t pairs = std::min(kMostPairs, half - first);
    for_vectors(2 * pairs,
                [&](auto at) INLINED { store(load(in + 2 * first, at), before.data(), at); });
    for (int64_t i = 0; i < pairs; ++i) {
      const float cos = angles[first + i], sin = angles[half + first + i] * sign;
      after[2 * i] = before[2 * i] * cos - before[2 * i + 1] * sin;
      after[2 * i + 1] = before[2 * i + 1] * cos + before[2 * i] * sin;
    }
    for_vectors(2 * pairs,
                [&](auto at) INLINED { store(load(after.data(), at), out + 2 * first, at); });
  }
}

}  // namespace

void apply_rope(const Rotation& rotation, const View& x, const View& table, const View& positions,
                const View& y) {
  const int64_t half = table.columns / 2;
  const int64_t width = rotation.layout.head_width(table.columns), kept = width - table.columns;
  const float sign = rotation.direction == RopeDirection::Forward ? 1 : -1;
  with_type(x.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(x.rows, [&](Range share, int) HWY_ATTR {
      for (int64_t t = share.begin; t < share.end; ++t) {
        const float* angles = row(
            table, positions ? *row<int32_t>(positions, t) : rotation.part.position(table.rows, t));
        for (int64_t head = 0; head < x.columns; head += width) {
          const T* in = row<T>(x, t) + head;
          T* out = row<T>(y, t) + head;
          if (in != out) std::copy_n(in, kept, out);
          if (rotation.layout.is_interleaved) {
            rotate_neighbours(in + kept, angles, half, sign, out + kept);
          } else {
            rotate_halves(in + kept, angles, half, sign, out + kept);
          }
        }
      }
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(apply_rope);

// The angles are f64: an f32 angle is off by a thousandth of a radian at position 16,000.
void rope_table(const Rope& rope, const View& table) {
  const int64_t half = table.columns / 2;
  const double amplitude = rope.amplitude();
  parallel_for(table.rows, [&](Range positions, int) {
    for (int64_t i = 0; i < half; ++i) {
      const double rate = rope.rate(i, half);
      for (int64_t position = positions.begin; position < positions.end; ++position) {
        const double angle = static_cast<double>(position) * rate;
        row(table, position)[i] = static_cast<float>(amplitude * std::cos(angle));
        row(table, position)[half + i] = static_cast<float>(amplitude * std::sin(angle));
      }
    }
  });
}

void apply_rope(const Rotation& rotation, const View& x, const View& table, const View& positions,
                const View& y) {
  HWY_DYNAMIC_DISPATCH(apply_rope)(rotation, x, table, positions, y);
}

}  // namespace braid::cpu
#endif
