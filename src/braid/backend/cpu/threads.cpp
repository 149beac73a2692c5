#include "braid/backend/cpu/threads.h"

#include <hwy/targets.h>
#include <omp.h>

#include <algorithm>
#include <atomic>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace braid::cpu {
namespace {

// Adam's moments and attention's weights decay into denormals, which are up to 100 times slower.
void flush_denormals() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | (uint64_t{1} << 24)));
#endif
}

/// oneDNN computes wrong results if OpenMP starts fewer threads than it was asked for.
int within_limits(int count) {
  const bool may_fork = omp_get_active_level() < omp_get_max_active_levels();
  return may_fork ? std::min(count, omp_get_thread_limit()) : 1;
}

}  // namespace

void use_threads(int count) {
  flush_denormals();
  omp_set_dynamic(0);
  omp_set_num_threads(within_limits(count));
}

int thread_count() { return within_limits(omp_get_max_threads()); }

BorrowedThreads::BorrowedThreads(int count) { omp_set_num_threads(count); }
BorrowedThreads::~BorrowedThreads() { omp_set_num_threads(before_); }

void parallel_for(int64_t count, const std::function<void(Range, int)>& body) {
  parallel_for(count, 1, body);
}

void parallel_for(int64_t count, int64_t unit, const std::function<void(Range, int)>& body) {
  const int threads = thread_count();
#pragma omp parallel for schedule(static, 1)
  for (int thread = 0; thread < threads; ++thread) {
    body(split(count, threads, thread, unit), thread);
  }
}

void parallel_tasks(int64_t count, const std::function<void(int64_t, int)>& body) {
  std::atomic<int64_t> next = 0;
  parallel_for(thread_count(), [&](Range, int thread) {
    for (int64_t task = next++; task < count; task = next++) body(task, thread);
  });
}

const char* simd_target() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(usable & -usable);  // The lowest bit is the best target.
}

}  // namespace braid::cpu
