#pragma once

#include <cstdint>
#include <string_view>

// Counter-based random numbers: each is a function of a key and an index, so there is no state to
// save, and any rank or thread can compute any of them. Checkpoints store results of `hash`, and
// resumed runs rely on `permute`: neither may ever change.

namespace braid {

/// The finaliser of SplitMix64, a bijection.
constexpr uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31U);
}

/// For a fixed key, a bijection of the index.
constexpr uint64_t hash(uint64_t key, uint64_t index) {
  return scramble(scramble(key + 0x9E3779B97F4A7C15U) ^ index);
}

uint64_t hash(uint64_t key, std::string_view bytes);

/// A draw from the normal distribution with mean 0 and deviation 1.
float normal(uint64_t key, int64_t index);

/// Where `index` goes in the permutation of [0, size) that `key` selects.
int64_t permute(uint64_t key, int64_t index, int64_t size);

}  // namespace braid
