#pragma once

#include <optional>
#include <span>
#include <vector>

#include "braid/backend/backend.h"
#include "braid/device/pool.h"
#include "braid/executor/stopwatch.h"
#include "braid/executor/stretches.h"
#include "braid/executor/tap_buffers.h"

namespace braid::executor {

/// Each process group's collectives, by the group's id. An unused group's may be null.
using GroupCollectives = std::vector<comm::Collectives*>;

/// What passes between the host and the device around one run of a schedule.
struct Request {
  std::map<graph::ValueId, std::vector<int32_t>> inputs;  ///< An f32 goes as its bits.
  Taps taps;
  bool is_timed = false;
  /// Whether stretches are captured and replayed, unless nodes are tapped.
  bool uses_graphs = false;
  /// Whether the tuner times the new problems of ops that are not dynamic. That spoils the results.
  bool tunes = false;
};

struct Outcome {
  Readings readings;              ///< A tapped value that no node wrote has no reading.
  std::vector<NodeTiming> spans;  ///< One for each node that ran, if the run was timed.
  double waited_seconds = 0;      ///< How long collectives held up the compute stream, if timed.
};

/// Replays a program, which must outlive the executor. The constructor takes all the device memory
/// from the pool, and fills all but the arena and the KV cache with zeros.
class Executor {
 public:
  /// With `poisons`, the arena's dead bytes are NaNs, so a wrong live range spoils the results.
  Executor(const Program& program, backend::Backend& backend, Pool& pool, GroupCollectives groups,
           bool poisons = false);

  /// Launches the whole schedule, in program order, and then synchronises once.
  Outcome run(std::span<const Task> schedule, const Request& request = {});
  /// Has the next update wait for the event `until`, so that the weights can be read until then.
  void hold_update(EventPtr until) { update_hold_ = std::move(until); }

  Address address(graph::ValueId id, const graph::Places& places = {}) const;
  Address last_allocation() const { return allocations_.back(); }
  /// The bytes that this rank has sent so far, in all process groups.
  int64_t sent_bytes() const;
  comm::Crossing crossing() const;

 private:
  struct Streams;

  Stream& stream(size_t index) const;
  void upload(const Request& request);
  void download(const Taps& taps, Tap when);
  void enqueue(graph::StreamOrder<Streams>& order, const Task& task);
  bool replay(std::span<const Instruction> stretch, const Task& task);
  void launch(Stream& stream, const Instruction& instruction, const Task& task);
  void enqueue_launch(Stream& stream, const Instruction& instruction, const Task& task);
  void enqueue_tap(Stream& stream, graph::ValueId id, const Task& task);
  bool enqueue_poison(Stream& stream, std::span<const Range> dead, const graph::Places& places);
  void wait(Stream& stream, EventPtr event);
  EventPtr mark(Stream& stream);
  Stream& touch(Stream& stream);
  kernels::View view(graph::ValueId id, const Task& task) const;
  std::vector<kernels::View> views(const std::vector<graph::ValueId>& ids, const Task& task) const;

  const Program& program_;
  const kernels::Kernels& kernels_;
  Tuner& tuner_;
  GroupCollectives groups_;
  bool poisons_;
  std::vector<Address> allocations_;
  PinnedBuffer upload_buffer_, download_buffer_;
  EventPtr update_hold_;
  Stopwatch stopwatch_;
  Stretches stretches_;

  // The state of the run in progress.
  std::optional<TapBuffers> tap_buffers_;
  bool is_timed_ = false, uses_graphs_ = false, tunes_ = false;
  std::map<Stream*, EventPtr> marks_;  // Each stream's last event, if no work has followed it.

  std::unique_ptr<Stream> compute_, copies_;
};

}  // namespace braid::executor
