#pragma once

#include <atomic>
#include <deque>
#include <future>

#include "braid/device/host_stream.h"

namespace braid::hccl {

/// An aclrtStream. Unlike a Stream it outlives a failure: later work runs unless it is told to
/// stop, and the first failure waits for whoever synchronizes next.
class AclStream {
 public:
  /// The time and the failure, if any, at which the stream passed a mark.
  struct Passage {
    double seconds = 0;
    std::exception_ptr failure;
  };
  using Mark = std::shared_future<Passage>;

  explicit AclStream(int device) : device_(device) {}
  int device() const { return device_; }

  /// If the stream has stopped at a failure, `if_skipped` runs in place of the work.
  void enqueue(
      std::function<void()> work, const void* owner = nullptr,
      std::function<void()> if_skipped = [] {});
  void set_stops_on_failure(bool stops) { stops_on_failure_ = stops; }
  /// Clears the failure, in the stream's order, if `owner`'s work caused it.
  void clear_failure_of(const void* owner);
  Mark record() { return record(false); }
  EventPtr idle() { return stream_.record(); }
  void synchronize() { wait_for(record(true)); }

  /// Throws the failure that came before the mark, if any.
  static void wait_for(const Mark& mark);

 private:
  Mark record(bool clears);

  int device_;
  std::atomic<bool> stops_on_failure_ = false;
  std::exception_ptr failure_;  // Only the stream's thread uses this and `failed_owner_`.
  const void* failed_owner_ = nullptr;
  HostStream stream_;
};

/// An aclrtEvent: the mark at which it was last recorded.
class AclEvent {
 public:
  /// If it `holds_streams`, a wait for the event without a record is one for the next record.
  explicit AclEvent(bool holds_streams) : holds_streams_(holds_streams) {}
  /// Lets go of the streams that still wait.
  ~AclEvent();
  AclEvent(const AclEvent&) = delete;
  AclEvent& operator=(const AclEvent&) = delete;

  void record(AclStream& stream);
  void reset();
  void make_wait(AclStream& stream);
  AclStream::Mark mark();

 private:
  /// A record that streams wait for, and that is yet to be made.
  struct Awaited {
    std::promise<AclStream::Mark> promise;
    std::shared_future<AclStream::Mark> future = promise.get_future().share();
    bool is_reset = false;  ///< A reset follows the wait, and so the record.
  };

  bool holds_streams_;
  std::mutex mutex_;
  AclStream::Mark mark_;
  std::deque<Awaited> awaited_;
};

}  // namespace braid::hccl
