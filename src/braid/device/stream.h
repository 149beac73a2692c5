#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "braid/device/address.h"

namespace braid {

/// A point in a stream's queue.
class Event {
 public:
  virtual ~Event() = default;

  virtual bool is_ready() const = 0;
  /// Holds the calling thread until the stream passes the event, or throws the stream's failure.
  virtual void synchronize() const = 0;
  /// When the stream passed the event, by `now_seconds`. A GPU's clock is not the host's, so the
  /// time is counted back from `last`, a later event that the host has waited for.
  virtual double seconds(const Event& last) const = 0;
};

using EventPtr = std::shared_ptr<const Event>;

/// A queue of work that a device runs in order. A failure leaves no waiter hanging.
class Stream {
 public:
  /// Finishes the queue first.
  virtual ~Stream() = default;

  /// Queues the kernels or collectives that `work` calls. It may run at once or later, on any
  /// thread.
  virtual void launch(std::function<void()> work) = 0;
  /// Source and destination lie in device memory or in pinned memory, and do not overlap.
  virtual void copy(Address from, Address to, int64_t bytes) = 0;
  virtual void fill_bytes(Address to, int64_t bytes, uint8_t value) = 0;

  virtual EventPtr record() = 0;
  /// Holds back later work until `event` is ready. A GPU's stream can wait for the host's only by
  /// holding the calling thread.
  virtual void wait(EventPtr event) = 0;

  /// Returns a function that queues what `queue` would, at less cost if the device has graphs.
  /// `queue` only launches kernels, copies and fills on this stream, and does the same each time.
  virtual std::function<void()> capture(std::function<void()> queue) { return queue; }

  void synchronize() { record()->synchronize(); }
  /// Launches `work` and waits for it.
  void run(std::function<void()> work) {
    launch(std::move(work));
    synchronize();
  }
};

}  // namespace braid
