// Multiply-adds on pairs of bf16, two in each lane, summed in f32.

#if defined(BRAID_CPU_BF16_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_BF16_PAIRS_INL_H
#undef BRAID_CPU_BF16_PAIRS_INL_H
#else
#define BRAID_CPU_BF16_PAIRS_INL_H
#endif

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// AMD's processors take a pair in the time of one f32. Intel's have the instruction too, but spend
/// their effort on matrix units, which only oneDNN uses.
inline bool pairs_are_fast() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// Each lane gets the bits of two values that are `rounded` already.
HWY_API Vec pair_exact(Vec low, Vec high) {
  return hn::Or(hn::BitCast(Floats{}, hn::ShiftRight<16>(hn::BitCast(Bits32{}, low))), high);
}

HWY_API Vec half_of(Vec pairs, bool is_high) {
  const auto bits = hn::BitCast(Bits32{}, pairs);
  return hn::BitCast(
      Floats{}, is_high ? hn::And(bits, hn::Set(Bits32{}, 0xFFFF0000)) : hn::ShiftLeft<16>(bits));
}

/// A FloatFma whose lanes each hold two steps of a sum. Use it only where `pairs_are_fast`.
/// Highway 1.0 has no target with its instructions.
struct PairFma {
  static constexpr int kSteps = 2;
#if HWY_TARGET == HWY_AVX3
  static HWY_INLINE Vec add(Vec a, Vec b, Vec sum) {
    auto raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    return Vec{raw};
  }

  static HWY_INLINE Vec join(const std::array<Vec, kSteps>& steps) {
    __m512i halves;
    asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves) : "v"(steps[1].raw), "v"(steps[0].raw));
    const __m512i places =
        _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6,
                         21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    return Vec{_mm512_castsi512_ps(_mm512_permutexvar_epi16(places, halves))};
  }

  static HWY_INLINE void store_steps(Vec steps, float* row, int64_t first) {
    hn::Vec<Bits16> halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(steps.raw));
    hn::StoreU(halves, Bits16{}, reinterpret_cast<uint16_t*>(row) + first);
  }
#else
  static HWY_INLINE Vec add(Vec /*a*/, Vec /*b*/, Vec sum) { return sum; }
  static HWY_INLINE Vec join(const std::array<Vec, kSteps>& steps) { return steps[0]; }
  static HWY_INLINE void store_steps(Vec /*steps*/, float* /*row*/, int64_t /*first*/) {}
#endif
};

HWY_API Vec make_pairs(Vec low, Vec high) { return PairFma::join({low, high}); }

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
