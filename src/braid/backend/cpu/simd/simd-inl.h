// The vector vocabulary of all kernels. Like every -inl.h file, it is compiled once for each
// target.

#if defined(BRAID_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_SIMD_INL_H
#undef BRAID_CPU_SIMD_INL_H
#else
#define BRAID_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "braid/backend/cpu/kernels/access.h"
#include "braid/backend/cpu/threads.h"

/// Marks a lambda in an inner loop. Were it called, its vectors would pass through memory, and in
/// files as large as these compilers stop inlining by themselves.
#define INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
static_assert(kLanes <= kMaxLanes);

/// AVX-512 and Arm have 32 vector registers; the rest have 16.
constexpr bool kManyRegisters = kLanes == 16 || HWY_ARCH_ARM_A64;

HWY_API Vec splat(float value) { return hn::Set(Floats{}, value); }
HWY_API Vec zero() { return hn::Zero(Floats{}); }
HWY_API float sum_lanes(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats{}, v)); }
HWY_API float max_lanes(Vec v) { return hn::GetLane(hn::MaxOfLanes(Floats{}, v)); }

/// Calls `body(0)` to `body(kCount - 1)` unrolled, so arrays of vectors can stay in registers.
template <int kCount, class Body>
HWY_API void unroll(const Body& body) {
#pragma GCC unroll 128
  for (int i = 0; i < kCount; ++i) body(i);
}

template <int kCount>
HWY_API std::array<Vec, kCount> zeros() {
  std::array<Vec, kCount> vectors;
  unroll<kCount>([&](int i) INLINED { vectors[i] = zero(); });
  return vectors;
}

/// A place in a row: a whole vector, or the last `count` elements. A tail loads zeros into its
/// other lanes and runs the same arithmetic, so no result depends on an element's place.
struct Whole {
  int64_t index;
};
struct Tail {
  int64_t index;
  int64_t count;
};

template <class Body>
HWY_API void for_vectors(Range range, const Body& body) {
  int64_t index = range.begin;
  for (; index + kLanes <= range.end; index += kLanes) body(Whole{index});
  if constexpr (kLanes > 1) {
    if (index < range.end) body(Tail{index, range.end - index});
  }
}

template <class Body>
HWY_API void for_vectors(int64_t count, const Body& body) {
  for_vectors(Range{0, count}, body);
}

/// `v` with `filler` in the lanes that lie outside the row.
HWY_API Vec pad(Vec v, Whole /*at*/, Vec /*filler*/) { return v; }
HWY_API Vec pad(Vec v, Tail at, Vec filler) {
  return hn::IfThenElse(hn::FirstN(Floats{}, at.count), v, filler);
}

template <class D>
HWY_API hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, Whole at) {
  return hn::LoadU(d, from + at.index);
}

template <class D>
HWY_API hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, Tail at) {
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<hn::TFromD<D>, kLanes> lanes{};
  std::copy_n(from + at.index, at.count, lanes.begin());
  return hn::LoadU(d, lanes.data());
#else
  return hn::MaskedLoad(hn::FirstN(d, at.count), d, from + at.index);
#endif
}

template <class D>
HWY_API void store_lanes(hn::Vec<D> v, D d, hn::TFromD<D>* to, Whole at) {
  hn::StoreU(v, d, to + at.index);
}

template <class D>
HWY_API void store_lanes(hn::Vec<D> v, D d, hn::TFromD<D>* to, Tail at) {
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<hn::TFromD<D>, kLanes> lanes;
  hn::StoreU(v, d, lanes.data());
  std::copy_n(lanes.begin(), at.count, to + at.index);
#else
  hn::BlendedStore(v, hn::FirstN(d, at.count), d, to + at.index);
#endif
}

using Bits32 = hn::Rebind<uint32_t, Floats>;
using Bits16 = hn::Rebind<uint16_t, Floats>;

template <class At = Whole>
HWY_API Vec load(const float* from, At at = {0}) {
  return load_lanes(Floats{}, from, at);
}

#if HWY_TARGET == HWY_AVX2
// AVX2 is slow to move bytes between the halves of a vector, so bf16 converts within each half.

/// Each byte of `places` picks one from the same half of `v`, or is 0x80 for a zero.
template <class V>
HWY_API hn::Vec<Bits32> pick_bytes(V v, const std::array<uint32_t, kLanes>& places) {
  return hn::TableLookupBytesOr0(hn::BitCast(Bits32{}, v), hn::LoadU(Bits32{}, places.data()));
}

HWY_API Vec load(const Bf16* from, Whole at) {
  static constexpr std::array<uint32_t, kLanes> kPlaces{0x01008080, 0x03028080, 0x05048080,
                                                        0x07068080, 0x09088080, 0x0B0A8080,
                                                        0x0D0C8080, 0x0F0E8080};
  const auto twice = hn::LoadDup128(hn::Repartition<uint16_t, Floats>{},
                                    reinterpret_cast<const uint16_t*>(from) + at.index);
  return hn::BitCast(Floats{}, pick_bytes(twice, kPlaces));
}

HWY_API hn::Vec<Bits16> upper_halves(Vec v) {
  static constexpr std::array<uint32_t, kLanes> kPlaces{0x07060302, 0x0F0E0B0A, 0x80808080,
                                                        0x80808080, 0x80808080, 0x80808080,
                                                        0x07060302, 0x0F0E0B0A};
  const auto apart = hn::BitCast(hn::Repartition<uint16_t, Floats>{}, pick_bytes(v, kPlaces));
  return hn::Or(hn::LowerHalf(Bits16{}, apart), hn::UpperHalf(Bits16{}, apart));
}
#else
HWY_API hn::Vec<Bits16> upper_halves(Vec v) {
  return hn::TruncateTo(Bits16{}, hn::ShiftRight<16>(hn::BitCast(Bits32{}, v)));
}
#endif

template <class At>
HWY_API Vec load(const Bf16* from, At at) {
  const auto halves = load_lanes(Bits16{}, reinterpret_cast<const uint16_t*>(from), at);
  return hn::BitCast(Floats{}, hn::ShiftLeft<16>(hn::PromoteTo(Bits32{}, halves)));
}

/// The nearest value that a T holds, ties to even. (Highway 1.0's own conversion truncates.) This
/// is Veltkamp's splitting: 65535 v, in f32, keeps just eight bits of the last v. It takes a third
/// of the instructions of rounding the bits, at the price that beyond 5e33 the result is not
/// finite.
template <class T>
HWY_API Vec rounded(Vec v) {
  if constexpr (std::is_same_v<T, float>) return v;
  return hn::MulSub(v, splat(65536), hn::Mul(v, splat(65535)));
}

/// Stores a value that is already `rounded`.
template <class At>
HWY_API void store_exact(Vec v, float* to, At at) {
  store_lanes(v, Floats{}, to, at);
}

template <class At>
HWY_API void store_exact(Vec v, Bf16* to, At at) {
  store_lanes(upper_halves(v), Bits16{}, reinterpret_cast<uint16_t*>(to), at);
}

/// A non-temporal store_exact, which bypasses the cache. `to` is a multiple of the vector's size.
HWY_API void stream_exact(Vec v, float* to) { hn::Stream(v, Floats{}, to); }
HWY_API void stream_exact(Vec v, Bf16* to) {
  hn::Stream(upper_halves(v), Bits16{}, reinterpret_cast<uint16_t*>(to));
}

template <class T, class At = Whole>
HWY_API void store(Vec v, T* to, At at = {0}) {
  store_exact(rounded<T>(v), to, at);
}

template <class T, class At>
HWY_API void store(Vec v, T* to, At at, Write write) {
  store(write == Write::Accumulate ? hn::Add(v, load(to, at)) : v, to, at);
}

/// This exponential saturates near 1e38, and carries NaN through. Highway's own does neither.
HWY_API Vec exp(Vec x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(Floats{}, hn::Min(x, splat(87.0F))));
}

/// 2^x for x below 128, exact enough to be stored as a T. It carries NaN through, and is zero below
/// -126. With x = n + r, it is 2^n times a polynomial in r, fitted for the least relative error.
template <class T>
HWY_API Vec exp2(Vec x) {
  constexpr auto kTerms = [] {
    if constexpr (std::is_same_v<T, float>) {
      return std::array{0.00132647272F, 0.00967151281F, 0.0555073374F,
                        0.240222421F,   0.693146978F,   1.0F};
    } else {
      return std::array{0.0550089309F, 0.242210969F, 0.693282928F, 1.0F};
    }
  }();
  const Vec shift = splat(0x1.8p23F + 127);  // Adding it leaves n's exponent in the last bits.
  const Vec shifted = hn::Add(x, shift);
  const Vec r = hn::Sub(x, hn::Sub(shifted, shift));
  Vec sum = splat(kTerms[0]);
  unroll<kTerms.size() - 1>([&](int i) INLINED { sum = hn::MulAdd(sum, r, splat(kTerms[i + 1])); });
  const Vec power = hn::BitCast(Floats{}, hn::ShiftLeft<23>(hn::BitCast(Bits32{}, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-126)), hn::Mul(sum, power));
}

/// A dot product with several sums in flight, so that none waits for the one before.
template <class T>
HWY_API float dot(const T* a, const T* b, int64_t count) {
  auto sums = zeros<4>();
  const int64_t whole = count - count % (4 * kLanes);
  for (int64_t first = 0; first < whole; first += 4 * kLanes) {
    unroll<4>([&](int i) INLINED {
      const Whole at{first + i * kLanes};
      sums[i] = hn::MulAdd(load(a, at), load(b, at), sums[i]);
    });
  }
  for_vectors({whole, count},
              [&](auto at) INLINED { sums[0] = hn::MulAdd(load(a, at), load(b, at), sums[0]); });
  return sum_lanes(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

inline float inverse_rms(float sum_of_squares, int64_t count, float eps) {
  return 1 / std::sqrt(sum_of_squares / static_cast<float>(count) + eps);
}

HWY_API Vec sigmoid(Vec x) { return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x)))); }

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
