#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "emulator/operands.h"

namespace braid::emulator {

/// A moment on one GPU: for each of its streams, how many pieces of work come before.
class Clock {
 public:
  int64_t operator[](size_t stream) const { return stream < size() ? counts_[stream] : 0; }
  size_t size() const { return counts_.size(); }
  void raise(size_t stream, int64_t count);
  void join(const Clock& other);

 private:
  std::vector<int64_t> counts_;
};

struct Work {
  std::string name;
  std::vector<cuda::Operand> operands;
  std::function<void()> run;
  /// Whether it waits for other GPUs, which in turn wait for it.
  bool communicates = false;
};

/// The streams of one GPU. Each has a host thread that runs its work once that is demanded. Any
/// thread may call any function.
class Gpu {
 public:
  explicit Gpu(int number) : number_(number) {}

  /// The GPU's number in the machine, whatever CUDA_VISIBLE_DEVICES says.
  int number() const { return number_; }
  /// After a crash, no work runs and every call fails.
  cudaError_t error() const { return error_; }
  void crash() { error_ = cudaErrorIllegalAddress; }

  size_t open_stream();
  /// No other stream waits for this one, since all are made with cudaStreamNonBlocking.
  size_t default_stream() {
    std::call_once(has_default_stream_, [this] { default_stream_ = open_stream(); });
    return default_stream_;
  }
  /// A closed stream's work still runs.
  void close_stream(size_t stream);

  /// Returns the moment of the work's end. Work that clashes with another stream's must be after
  /// it.
  Clock enqueue(size_t stream, Work work);
  void order_after(size_t stream, const Clock& moment);

  /// The moment when all that is queued has run.
  Clock end_of_stream(size_t stream);
  Clock end_of_all();
  void wait_for(const Clock& moment);
  bool has_reached(const Clock& moment);

 private:
  struct Use {
    cuda::Operand operand;
    int64_t count;
    std::string name;
  };
  struct Queue {
    bool is_open = false, is_running = false;
    /// Each piece, and the moment for which it waits.
    std::deque<std::pair<Work, Clock>> pending;
    Clock end;
    int64_t queued = 0, demanded = 0, done = 0;
    /// The end of its last work that communicates.
    Clock communication;
    /// The operands of the work whose end the host has not seen.
    std::deque<Use> uses;
    std::set<int64_t> awaited;
    std::condition_variable changed;
  };
  using Lock = std::unique_lock<std::mutex>;

  void require_order(size_t stream, const Work& work);
  void demand(const Clock& moment);
  void await(Lock& lock, const Clock& moment);
  bool is_past(const Clock& moment) const;
  void note_seen(const Clock& moment);
  void run_next(Lock& lock, Queue& queue);
  [[noreturn]] void serve(size_t stream);

  int number_;
  std::atomic<cudaError_t> error_ = cudaSuccess;
  std::mutex mutex_;
  std::deque<Queue> queues_;
  std::once_flag has_default_stream_;
  size_t default_stream_ = 0;
  /// The end of all queued work, and the latest moment that the host knows to be past.
  Clock end_, seen_;
};

}  // namespace braid::emulator
