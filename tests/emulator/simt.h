#pragma once

// The half of braid/backend/cuda/kernels/simt.h for the host's compiler; that header says what each
// function does. Whatever touches memory is out of line, so that only the kernel is instrumented,
// and takes its numbers by value, so that the kernel's arrays can stay in registers.

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <source_location>
#include <span>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier): these are NVIDIA's names.
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
// NOLINTEND(bugprone-reserved-identifier)

// NVIDIA's header makes __shared__ empty here, which would give each thread a copy of its own.
#undef __shared__
#pragma GCC poison __shared__ threadIdx blockIdx __syncthreads __syncwarp

// Accesses are told apart by their return addresses, so each use must have code of its own.
#define BRAID_DEVICE inline __attribute__((always_inline))
#define BRAID_UNROLL
#define BRAID_NO_UNROLL

namespace braid::emulator {

using Site = std::source_location;
using Invoker = void (*)(const void* kernel, const void* arguments);

template <class Arguments>
__attribute__((no_sanitize("thread"))) void invoke(const void* kernel, const void* arguments) {
  const auto typed = reinterpret_cast<void (*)(Arguments)>(const_cast<void*>(kernel));
  typed(*static_cast<const Arguments*>(arguments));
}

void announce_launch(const void* kernel, Invoker invoker, int64_t argument_bytes, const char* name,
                     std::span<const cuda::Operand> operands);

[[gnu::const]] void* shared_memory() noexcept;
uint64_t shuffle_bits(uint64_t bits, int lane, Site site) noexcept;
void add_atomically(int64_t* to, int64_t value) noexcept;
void store_vector(void* to, uint4 value) noexcept;
void start_copy(void* to, const void* from, bool reads) noexcept;
void await_groups(int pending) noexcept;
uint4 load_fragments(const void* row, bool transposes, Site site) noexcept;
float4 multiply_fragments(float4 c, uint4 a, uint2 b, Site site) noexcept;

/// Goes after a call whose return address matters.
BRAID_DEVICE void prevent_tail_call() { asm volatile(""); }

BRAID_DEVICE void spread(uint32_t (&to)[4], uint4 from) {
  to[0] = from.x, to[1] = from.y, to[2] = from.z, to[3] = from.w;
}

BRAID_DEVICE float without_denormal(float x) {
  return std::fabs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

BRAID_DEVICE uint32_t nearest_bf16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U;
}

}  // namespace braid::emulator

namespace braid::cuda {

template <class Arguments>
void announce(void (*kernel)(Arguments), const char* name, std::span<const Operand> operands) {
  emulator::announce_launch(reinterpret_cast<const void*>(kernel), emulator::invoke<Arguments>,
                            sizeof(Arguments), name, operands);
}

[[gnu::const]] int thread_index() noexcept;
[[gnu::const]] int64_t block_index() noexcept;
[[gnu::const]] int64_t block_count() noexcept;

template <class T>
BRAID_DEVICE T* shared() {
  return static_cast<T*>(emulator::shared_memory());
}

void sync_block(emulator::Site site = emulator::Site::current()) noexcept;
void sync_warp(emulator::Site site = emulator::Site::current()) noexcept;

template <class T>
BRAID_DEVICE T shuffle(T value, int lane, emulator::Site site = emulator::Site::current()) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const uint64_t bits = emulator::shuffle_bits(std::bit_cast<Bits>(value), lane, site);
  return std::bit_cast<T>(static_cast<Bits>(bits));
}
template <class T>
BRAID_DEVICE T shuffle_xor(T value, int mask, emulator::Site site = emulator::Site::current()) {
  return cuda::shuffle(value, thread_index() ^ mask, site);
}
uint32_t ballot(bool holds, emulator::Site site = emulator::Site::current()) noexcept;
BRAID_DEVICE int count_bits(uint32_t bits) { return std::popcount(bits); }

BRAID_DEVICE void atomic_add(int64_t* to, int64_t value) {
  emulator::add_atomically(to, value);
  emulator::prevent_tail_call();
}

uint4 load16(const void* from) noexcept;
BRAID_DEVICE void store16(void* to, uint4 value) {
  emulator::store_vector(to, value);
  emulator::prevent_tail_call();
}

uint32_t shared_address(const void* pointer) noexcept;

BRAID_DEVICE void copy16_async(void* to, const void* from, bool reads = true) {
  emulator::start_copy(to, from, reads);
}
void commit_copies() noexcept;
template <int kPending>
BRAID_DEVICE void await_copies() {
  emulator::await_groups(kPending);
}

BRAID_DEVICE void load_matrices(uint32_t (&to)[4], const void* row,
                                emulator::Site site = emulator::Site::current()) {
  emulator::spread(to, emulator::load_fragments(row, false, site));
}
BRAID_DEVICE void load_transposed_matrices(uint32_t (&to)[4], const void* row,
                                           emulator::Site site = emulator::Site::current()) {
  emulator::spread(to, emulator::load_fragments(row, true, site));
}

BRAID_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                      emulator::Site site = emulator::Site::current()) {
  const float4 sum = emulator::multiply_fragments({c[0], c[1], c[2], c[3]},
                                                  {a[0], a[1], a[2], a[3]}, {b0, b1}, site);
  c[0] = sum.x, c[1] = sum.y, c[2] = sum.z, c[3] = sum.w;
}

BRAID_DEVICE uint32_t pack_bf16(float low, float high) {
  return emulator::nearest_bf16(low) | emulator::nearest_bf16(high) << 16U;
}
BRAID_DEVICE float as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
BRAID_DEVICE uint32_t as_bits(float value) { return std::bit_cast<uint32_t>(value); }

BRAID_DEVICE float fast_exp2(float x) { return emulator::without_denormal(std::exp2(x)); }
BRAID_DEVICE float fast_reciprocal(float x) {
  return emulator::without_denormal(1 / emulator::without_denormal(x));
}
BRAID_DEVICE float fast_rsqrt(float x) { return 1 / std::sqrt(emulator::without_denormal(x)); }

}  // namespace braid::cuda
