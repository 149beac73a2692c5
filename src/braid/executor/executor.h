#pragma once

#include <span>
#include <vector>

#include "braid/comm/communicator.h"
#include "braid/device/stream.h"
#include "braid/executor/program.h"
#include "braid/memory/pool.h"

namespace braid::executor {

/// One entry of a schedule.
struct Task {
  graph::Segment segment{};
  graph::Arguments arguments;
};

/// When one node ran, by `now_seconds`.
struct Span {
  const graph::Node* node = nullptr;
  double begin = 0;
  double end = 0;
};

/// Sees each value that a node has just written, on that node's stream.
using Probe = std::function<void(graph::ValueId, const kernels::View&)>;

/// Replays a program. It takes all its memory from the pool when it is made, filled with zeros.
class Executor {
 public:
  /// If it `poisons`, the arena's dead bytes are NaNs, so that a wrong lifetime spoils the results.
  Executor(Program program, memory::Pool& pool, comm::Communicator& communicator,
           bool poisons = false);

  /// Returns when the whole schedule has run. To `spans`, it adds one for each node.
  void run(std::span<const Task> schedule, std::vector<Span>* spans = nullptr,
           const Probe& probe = nullptr);

  Address address(graph::ValueId id) const;
  Stream& compute_stream() { return compute_; }

 private:
  void enqueue(const Task& task, bool timed, const Probe& probe);
  bool enqueue_poison(Stream& stream, std::span<const Range> dead);
  void poison(Range bytes) const;
  void launch(const Instruction& instruction, const graph::Arguments& arguments) const;
  std::vector<kernels::View> views(const std::vector<graph::ValueId>& ids, Range tokens) const;

  Program program_;
  comm::Communicator& communicator_;
  bool poisons_;
  std::vector<Address> blocks_;
  std::deque<Span> spans_;  // A deque, because the streams write to them while more are added.
  Stream compute_;
};

}  // namespace braid::executor
