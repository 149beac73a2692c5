#include "braid/base/random.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace braid {

uint64_t hash(uint64_t key, std::string_view bytes) {
  for (const char byte : bytes) key = hash(key, static_cast<unsigned char>(byte));
  return hash(key, bytes.size());
}

// The Box-Muller transform of the two halves of one hash.
float normal(uint64_t key, int64_t index) {
  const uint64_t bits = hash(key, index);
  const double radius = (static_cast<double>(bits >> 32U) + 1) * 0x1p-32;
  const double turn = static_cast<double>(bits & 0xFFFFFFFFU) * 0x1p-32;
  return static_cast<float>(std::sqrt(-2 * std::log(radius)) *
                            std::cos(2 * std::numbers::pi * turn));
}

// A Feistel network permutes the next power of four. Applying it until the result lies below `size`
// permutes that smaller range, in under four tries on average.
int64_t permute(uint64_t key, int64_t index, int64_t size) {
  constexpr uint64_t kRounds = 8;
  const auto half = static_cast<unsigned>(std::bit_width(static_cast<uint64_t>(size)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (hash(hash(key, round), right) & mask));
    }
    value = (left << half) | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

}  // namespace braid
