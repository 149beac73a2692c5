#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace braid {

/// IEEE's binary16, which only passes through collectives and files.
enum class F16 : uint16_t {};

inline float to_float(F16 value) {
  const auto bits = static_cast<uint32_t>(value);
  const uint32_t rest = (bits & 0x7FFFU) << 13U;
  float magnitude = std::bit_cast<float>(rest + (112U << 23U));
  if ((bits & 0x7C00U) == 0) magnitude = static_cast<float>(bits & 0x3FFU) * 0x1p-24F;
  if ((bits & 0x7C00U) == 0x7C00U) magnitude = std::bit_cast<float>(rest | 0x7F800000U);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

inline F16 to_f16(float value) {
  const float magnitude = std::abs(value);
  const auto wide = std::bit_cast<uint32_t>(magnitude);
  uint32_t bits = (wide - (112U << 23U) + 0xFFFU + ((wide >> 13U) & 1U)) >> 13U;
  // Beside 0.5, a float's last place is that of a subnormal f16, so the addition does the rounding.
  if (magnitude < 0x1p-14F) bits = std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FFU;
  if (magnitude >= 65520.0F) bits = 0x7C00U;
  if (std::isnan(value)) bits = 0x7E00U;
  return static_cast<F16>(bits | (std::signbit(value) ? 0x8000U : 0U));
}

}  // namespace braid
