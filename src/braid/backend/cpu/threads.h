#pragma once

#include <functional>

#include "braid/base/range.h"

namespace braid::cpu {

/// Prepares the calling thread to launch kernels on `count` threads, which treat denormal numbers
/// as zero. Call it on a thread that has launched none yet: workers inherit that mode at birth.
void use_threads(int count);

int thread_count();

/// Sets the thread count of a thread that belongs to libbraid's caller, and restores it afterwards.
class BorrowedThreads {
 public:
  explicit BorrowedThreads(int count);
  ~BorrowedThreads();
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;

 private:
  int before_ = thread_count();
};

/// Gives each thread its share of [0, count), which may be empty. The shares depend on nothing but
/// the two counts, so sums of per-thread partial results repeat. `body` must not throw.
void parallel_for(int64_t count, const std::function<void(Range share, int thread)>& body);

/// A parallel_for whose shares begin at multiples of `unit`.
void parallel_for(int64_t count, int64_t unit,
                  const std::function<void(Range share, int thread)>& body);

/// Hands out the tasks [0, count) in order, each to the next free thread. So a task may wait for an
/// earlier one.
void parallel_tasks(int64_t count, const std::function<void(int64_t task, int thread)>& body);

/// The vector instructions that the kernels use on this processor, such as "AVX2".
const char* simd_target();

}  // namespace braid::cpu
