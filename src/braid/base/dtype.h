#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

namespace braid {

enum class DType : uint8_t { F32, BF16, F64, I32, U8, U64 };

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::U8: return 1;
    case DType::BF16: return 2;
    case DType::F32:
    case DType::I32: return 4;
    case DType::F64:
    case DType::U64: return 8;
  }
  return 0;
}

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::F32: return "f32";
    case DType::BF16: return "bf16";
    case DType::F64: return "f64";
    case DType::I32: return "i32";
    case DType::U8: return "u8";
    case DType::U64: return "u64";
  }
  return "unknown";
}

/// The upper half of a float.
enum class Bf16 : uint16_t {};

inline float to_float(float value) { return value; }
inline float to_float(Bf16 value) {
  return std::bit_cast<float>(static_cast<uint32_t>(value) << 16U);
}

/// Rounds to nearest, ties to even.
inline Bf16 to_bf16(float value) {
  if (std::isnan(value)) return Bf16{0x7FC0};
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<Bf16>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
}

}  // namespace braid
