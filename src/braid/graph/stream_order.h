#pragma once

#include <array>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "braid/graph/graph.h"

namespace braid::graph {

/// The compute stream's index. Each process group has a further stream for its collectives.
constexpr size_t kComputeStream = 0;

/// The parts of the arena that a pipeline stage has several of, for micro-batches in flight.
enum Ring : uint8_t {
  kSlot,    ///< What passes from segment to segment, and to and from the next stage.
  kInbox,   ///< The activations from the previous stage.
  kOutbox,  ///< Their gradients, until they are sent.
  kRings
};
/// A number for each ring: which of its places a task uses, or how many it has.
using Places = std::array<int64_t, kRings>;

/// Whether the segment's nodes may have operands in the ring. A transfer has them in only one.
constexpr bool touches(Segment segment, Ring ring) {
  if (ring == kSlot) return segment != Segment::Receive && segment != Segment::SendGradient;
  if (ring == kOutbox) return segment == Segment::Backward || segment == Segment::SendGradient;
  return segment == Segment::Receive || segment == Segment::Forward || is_backward(segment);
}

/// The rules that order a rank's streams. The executor applies them to a device's streams, and the
/// memory plan, the forecast and the pipeline's simulation to models of streams.
///
/// - A collective starts after all the computing that was launched before it.
/// - Work waits for an earlier collective of its task only if it touches that collective's memory.
/// - A task starts when the last transfer in each of its places has ended.
/// - The compute stream waits for a task's collectives at the task's end, unless the task is a
///   transfer between stages. So a transfer holds up only its own place.
///
/// `Streams` has `Event record(stream)` and `void wait(stream, Event)`. Waiting for the default
/// Event does nothing.
template <class Streams>
class StreamOrder {
 public:
  explicit StreamOrder(Streams& streams) : streams_(streams) {}

  void begin_task(Segment segment, const Places& places = {}) {
    transfer_ = nullptr;
    for (const Ring ring : {kSlot, kInbox, kOutbox}) {
      if (!touches(segment, ring)) continue;
      Event& last = transfers_[kRings * places[ring] + ring];
      if (is_transfer(segment)) {
        transfer_ = &last;
      } else {
        streams_.wait(kComputeStream, std::exchange(last, {}));
      }
    }
    ends_.clear();
  }

  /// Has `stream` wait as the rules demand, and then calls `work`, which queues work on it.
  /// `waits_for` has indices among the task's earlier launches.
  template <class Work>
  void launch(size_t stream, std::span<const size_t> waits_for, const Work& work) {
    if (stream != kComputeStream) streams_.wait(stream, streams_.record(kComputeStream));
    if (transfer_ != nullptr) streams_.wait(stream, *transfer_);
    for (const size_t earlier : waits_for) streams_.wait(stream, ends_[earlier]);
    work();
    ends_.emplace_back();
    if (stream == kComputeStream) return;
    ends_.back() = streams_.record(stream);
    (transfer_ != nullptr ? *transfer_ : collectives_[stream]) = ends_.back();
  }

  void end_task() { join(collectives_); }
  void end_schedule() { join(transfers_); }

 private:
  using Event = decltype(std::declval<Streams>().record(kComputeStream));

  void join(std::map<size_t, Event>& events) {
    for (const auto& entry : std::exchange(events, {})) streams_.wait(kComputeStream, entry.second);
  }

  Streams& streams_;
  std::map<size_t, Event> transfers_;    // The last transfer in each place.
  std::map<size_t, Event> collectives_;  // The task's last collective on each stream.
  std::vector<Event> ends_;              // The end of each launch of the task that is a collective.
  Event* transfer_ = nullptr;            // The place's entry, while the task is a transfer.
};

/// Streams that run nothing, but tell which earlier work each new item of work must follow.
template <class Id>
class DependencyStreams {
 public:
  using Ids = std::vector<Id>;

  Ids record(size_t stream) { return last_[stream]; }
  void wait(size_t stream, const Ids& event) {
    last_[stream].insert(last_[stream].end(), event.begin(), event.end());
  }
  /// Queues `work`, and returns the work that it waits for.
  Ids push(size_t stream, Id work) { return std::exchange(last_[stream], {work}); }

 private:
  std::map<size_t, Ids> last_;
};

}  // namespace braid::graph
