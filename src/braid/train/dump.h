#pragma once

#include <mutex>
#include <set>

#include "braid/checkpoint/format.h"
#include "braid/executor/executor.h"
#include "braid/train/blueprint.h"

namespace braid::train {

/// A pattern of run.dump that matches no tensor in any stage is an InputError.
void check_dumped(const Blueprint& blueprint, passes::Recompute recompute);

/// Collects the tensors that run.dump names, on the host, while one step runs.
class Dump {
 public:
  Dump(const executor::Program& program, const std::vector<std::string>& patterns, Device& device);

  /// Takes the weights, and returns the probe that takes the rest. Micro-batches are joined.
  executor::Probe start(const executor::Executor& executor);
  checkpoint::Arrays finish();

 private:
  void copy(graph::ValueId id, const kernels::View& view);

  const executor::Program& program_;
  Device& device_;
  std::set<graph::ValueId> wanted_;
  std::mutex mutex_;
  checkpoint::Arrays arrays_;
};

}  // namespace braid::train
