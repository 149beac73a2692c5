#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/rope.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

void apply_rope(const Rotation& rotation, const View& x, const View& table, const View& positions,
                const View& y) {
  with_type(x.dtype, [&]<class T>(T) HWY_ATTR {
    parallel_for(x.rows, [&](Range share, int) HWY_ATTR {
      const int64_t half = table.columns / 2;
      const Vec sign = splat(rotation.direction == RopeDirection::Forward ? 1 : -1);
      for (int64_t t = share.begin; t < share.end; ++t) {
        const float* angles = row(
            table, positions ? *row<int32_t>(positions, t) : rotation.part.position(table.rows, t));
        for (int64_t head = 0; head < x.columns; head += 2 * half) {
          const T* in = row<T>(x, t) + head;
          T* out = row<T>(y, t) + head;
          for_vectors(half, [&](auto at) INLINED {
            const Vec cos = load(angles, at);
            const Vec sin = hn::Mul(load(angles + half, at), sign);
            const Vec a = load(in, at);
            const Vec b = load(in + half, at);
            store(hn::NegMulAdd(b, sin, hn::Mul(a, cos)), out, at);
            store(hn::MulAdd(a, sin, hn::Mul(b, cos)), out + half, at);
          });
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
  parallel_for(table.rows, [&](Range positions, int) {
    for (int64_t i = 0; i < half; ++i) {
      const double rate = rope.rate(i, half);
      for (int64_t position = positions.begin; position < positions.end; ++position) {
        const double angle = static_cast<double>(position) * rate;
        row(table, position)[i] = static_cast<float>(std::cos(angle));
        row(table, position)[half + i] = static_cast<float>(std::sin(angle));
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
