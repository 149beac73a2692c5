#pragma once

#include <span>
#include <vector>

#include "braid/comm/communicator.h"
#include "braid/device/stream.h"
#include "braid/executor/program.h"
#include "braid/memory/pool.h"

namespace braid::executor {

/// When one node ran, by `now_seconds`.
struct Span {
  const graph::Node* node = nullptr;
  double begin = 0;
  double end = 0;
};

/// Sees each value that a node has just written, on that node's stream.
using Probe = std::function<void(graph::ValueId, const kernels::View&)>;

/// By the ids of their channels. One that the program does not use may be null.
using Communicators = std::vector<comm::Communicator*>;

/// Replays a program, which must outlive it. It takes all its memory from the pool when it is made,
/// filled with zeros.
class Executor {
 public:
  /// If it `poisons`, the arena's dead bytes are NaNs, so that a wrong lifetime spoils the results.
  Executor(const Program& program, memory::Pool& pool, Communicators communicators,
           bool poisons = false);

  /// Returns when the whole schedule has run. To `spans`, it adds one for each node.
  void run(std::span<const Task> schedule, std::vector<Span>* spans = nullptr,
           const Probe& probe = nullptr);

  Address address(graph::ValueId id, int64_t slot = 0) const;
  Address last_block() const { return blocks_.back(); }
  Stream& compute_stream() { return compute_; }
  /// Over all communicators, so far.
  int64_t sent_bytes() const;

 private:
  comm::Communicator* communicator_of(const graph::Node& node) const;
  void enqueue(const Task& task, bool timed, const Probe& probe);
  void enqueue_transfer(const Task& task, bool timed, const Probe& probe);
  void enqueue_launch(Stream& stream, const Instruction& instruction, const Task& task, bool timed,
                      const Probe& probe);
  bool enqueue_poison(Stream& stream, std::span<const Range> dead, int64_t slot);
  void poison(Range bytes) const;
  std::vector<kernels::View> views(const std::vector<graph::ValueId>& ids, const Task& task) const;

  const Program& program_;
  Communicators communicators_;
  bool poisons_;
  std::vector<Address> blocks_;
  std::vector<Event> transfers_;  // By slot: the last, unless the compute stream waits for it.
  std::deque<Span> spans_;  // A deque, because the streams write to them while more are added.
  Stream compute_;
};

}  // namespace braid::executor
