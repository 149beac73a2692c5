#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace braid {

/// A point in a stream's queue. It is ready once the stream has passed it, and then carries the
/// stream's failure, if there was one.
using Event = std::shared_future<void>;

/// A queue of work that one thread runs in order. After a task has thrown, the stream skips all
/// later tasks, and hands the exception to whoever waits on it: a failure never leaves a waiter.
class Stream {
 public:
  Stream();
  /// Finishes the queue first.
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  void enqueue(std::function<void()> task);
  Event record();
  /// Holds back later tasks until `event` is ready.
  void wait(Event event);
  /// Returns when the queue is empty, or throws the stream's failure.
  void synchronize() { record().get(); }

  /// Runs `task` in its turn and waits for it. Its exception goes to the caller alone.
  void call(const std::function<void()>& task);

  /// How long this stream has stood still in `wait`, in all.
  double waited_seconds() const { return waited_seconds_; }

 private:
  void push(std::function<void()> entry);
  void serve();

  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<std::function<void()>> queue_;  // An empty function ends the thread.
  std::exception_ptr failure_;               // Belongs to the stream's thread.
  std::atomic<double> waited_seconds_ = 0;
  std::thread thread_;
};

}  // namespace braid
