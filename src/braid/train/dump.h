#pragma once

#include <mutex>
#include <set>

#include "braid/checkpoint/format.h"
#include "braid/executor/executor.h"

namespace braid::train {

/// The values that the patterns name. One that matches none is an InputError.
std::set<graph::ValueId> find_dumped(const executor::Program& program,
                                     const std::vector<std::string>& patterns);

/// Collects the tensors that run.dump names, on the host, while one step runs.
class Dump {
 public:
  Dump(const executor::Program& program, const std::vector<std::string>& patterns, Device& device);

  /// Takes a value that has just been written, if it is wanted. Micro-batches are joined.
  void note(graph::ValueId id, const kernels::View& view);
  /// Takes the weights and the sums of their gradients, and returns all.
  checkpoint::Arrays finish(const executor::Executor& executor);

 private:
  void copy(graph::ValueId id, const kernels::View& view);

  const executor::Program& program_;
  Device& device_;
  std::set<graph::ValueId> passing_, lasting_;
  std::mutex mutex_;
  checkpoint::Arrays arrays_;
};

}  // namespace braid::train
