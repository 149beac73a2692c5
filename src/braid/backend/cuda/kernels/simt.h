#pragma once

// All that a kernel may use beyond plain C++. Under nvcc these are intrinsics and PTX; under any
// other compiler the emulator defines them. Grids and blocks have one dimension. The functions that
// involve a warp need all its 32 lanes, and `sync_block` needs all the block's threads.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "braid/backend/cuda/launch.h"

namespace braid::cuda {

constexpr int kWarpSize = 32;

/// Memory that a launch may touch.
struct Operand {
  const void* start = nullptr;
  int64_t bytes = 0;
  bool is_written = false;
};

}  // namespace braid::cuda

#ifndef __CUDACC__
#include "emulator/simt.h"
#else

#define BRAID_DEVICE __device__ __forceinline__
/// Goes before a loop that indexes arrays which must stay in registers.
#define BRAID_UNROLL _Pragma("unroll")
#define BRAID_NO_UNROLL _Pragma("unroll 1")

namespace braid::cuda {

/// Tells the emulator about the calling thread's next launch. A GPU needs none of it.
template <class Arguments>
void announce(void (*)(Arguments), const char* /*name*/, std::span<const Operand> /*operands*/) {}

BRAID_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < 1024);  // So that dividing it needs no care for a sign.
  return static_cast<int>(threadIdx.x);
}
BRAID_DEVICE int64_t block_index() { return blockIdx.x; }
BRAID_DEVICE int64_t block_count() { return gridDim.x; }

/// The block's shared memory, aligned to 128 bytes. It starts with any content.
template <class T>
BRAID_DEVICE T* shared() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

BRAID_DEVICE void sync_block() { __syncthreads(); }
BRAID_DEVICE void sync_warp() { __syncwarp(); }

/// The value of another lane. T is a number of 4 or 8 bytes. These order no memory accesses.
template <class T>
BRAID_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}
template <class T>
BRAID_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}
/// Bit i is lane i's `holds`.
BRAID_DEVICE uint32_t ballot(bool holds) { return __ballot_sync(~0U, holds); }
BRAID_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }

/// Adds in global memory. Integer sums are the same in any order; there are no floating-point
/// atomics.
BRAID_DEVICE void atomic_add(int64_t* to, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(to), static_cast<unsigned long long>(value));
}

BRAID_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Loads 16 aligned bytes from global or shared memory.
BRAID_DEVICE uint4 load16(const void* from) { return *static_cast<const uint4*>(from); }
/// Of a plain assignment, nvcc sometimes makes four stores. The branch is resolved at compile time.
BRAID_DEVICE void store16(void* to, uint4 value) {
  if (__isShared(to)) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to)), "r"(value.x),
                 "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
  } else {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
  }
}

/// Starts to copy 16 bytes from global to shared memory. Unless `reads`, it writes zeros, and
/// `from` must still point into an operand.
BRAID_DEVICE void copy16_async(void* to, const void* from, bool reads = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(reads ? 16 : 0)
               : "memory");
}
/// Closes a group of the thread's copies.
BRAID_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all the thread's groups but the newest `kPending`. Other threads see the bytes after
/// a barrier.
template <int kPending>
BRAID_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Loads four 8 x 8 matrices of bf16 from shared memory. Lane 8 i + r names row r of matrix i.
/// Lane l gets in `to[i]` that matrix's row l / 4, columns 2 (l % 4) and the next.
BRAID_DEVICE void load_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}
/// Like `load_matrices`, but lane l gets column l / 4, rows 2 (l % 4) and the next.
BRAID_DEVICE void load_transposed_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

/// c [16, 8] += a [16, 16] b [16, 8] on the tensor cores, from bf16 into f32. With g = lane / 4 and
/// p = 2 (lane % 4), a lane holds, as pairs that run along the inner dimension:
///   a[0] = a(g, p)   a[1] = a(g + 8, p)   a[2] = a(g, p + 8)   a[3] = a(g + 8, p + 8)
///   b0 = b(p, g)     b1 = b(p + 8, g)
/// and c[0], c[1] = c(g, p), c(g, p + 1); c[2], c[3] = the same of row g + 8.
BRAID_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Two numbers, each rounded to the nearest bf16. `low` comes first in memory.
BRAID_DEVICE uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
BRAID_DEVICE float as_float(uint32_t bits) { return __uint_as_float(bits); }
BRAID_DEVICE uint32_t as_bits(float value) { return __float_as_uint(value); }

/// The fast functions are one instruction each, good to 2 ulp. Denormal numbers count as zero.
BRAID_DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
BRAID_DEVICE float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
BRAID_DEVICE float fast_rsqrt(float x) {
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace braid::cuda
#endif
