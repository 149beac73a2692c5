#pragma once

#include <functional>
#include <map>
#include <span>
#include <tuple>

#include "braid/executor/program.h"

namespace braid::executor {

/// A stretch is consecutive instructions of a micro-batch that can be one CUDA graph: they all run
/// on the compute stream, and only the first waits for another stream. Micro-batches of one size
/// share the graph of their slot, so nothing is in a stretch that reads the step's inputs, or lies
/// in an inbox or an outbox. Nor is a dynamic op.
class Stretches {
 public:
  explicit Stretches(const Program& program);

  /// The length of the stretch that begins with this instruction, or 0.
  size_t length_at(const Instruction& first) const;

  struct Replay {
    /// A stretch is first launched op by op. That loads its kernels and sets up the libraries,
    /// which a capture may not do, and it times the ops.
    bool is_warm = false;
    std::function<void()> launch;
  };
  Replay& replay(const Instruction& first, const Task& task);
  void forget_replays() { replays_.clear(); }

 private:
  /// The first instruction, the task's kind, and its slot.
  using Key = std::tuple<const Instruction*, Task::Kind, int64_t>;

  std::map<const Instruction*, size_t> lengths_;
  std::map<Key, Replay> replays_;
};

}  // namespace braid::executor
