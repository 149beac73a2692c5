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

/// Replays a program. It takes all its memory from the pool when it is made, filled with zeros.
class Executor {
 public:
  Executor(Program program, memory::Pool& pool, comm::Communicator& communicator);

  /// Returns when the whole schedule has run.
  void run(std::span<const Task> schedule);

  Address address(graph::ValueId id) const;
  Stream& compute_stream() { return compute_; }

 private:
  void enqueue(const Task& task);
  void launch(const Instruction& instruction, const graph::Arguments& arguments) const;
  std::vector<kernels::View> views(const std::vector<graph::ValueId>& ids, Range tokens) const;

  Program program_;
  comm::Communicator& communicator_;
  std::vector<Address> blocks_;
  Stream compute_;
};

}  // namespace braid::executor
