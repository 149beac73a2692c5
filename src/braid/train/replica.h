#pragma once

#include <vector>

#include "braid/checkpoint/format.h"
#include "braid/data/windows.h"
#include "braid/executor/executor.h"
#include "braid/parallel/teams.h"
#include "braid/train/dump.h"
#include "braid/train/step_program.h"

namespace braid::train {

struct StepResult {
  double loss = 0;
  double grad_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
  double comm_wait_seconds = 0;
  int64_t sent_bytes = 0;
  std::vector<executor::Span> spans;  ///< If run.trace lists the step.
  checkpoint::Arrays dumped;
};

/// One rank's model, optimizer state and executor. Making one involves no other rank; all ranks
/// call its methods together.
class Replica {
 public:
  Replica(Blueprint blueprint, Device& device, const parallel::Teams& teams);

  /// This rank's share of the weights, and of them and the optimizer's state.
  std::vector<checkpoint::Shard> weights() const;
  std::vector<checkpoint::Shard> state() const;

  /// Gives this rank's share of the weights their first values.
  void initialize();
  /// Passes each rank's share to the others. Call it after initializing or loading them.
  void publish();

  /// Trains on the batch of `step`, which counts from 1.
  StepResult train(const data::Windows& windows, int64_t step, bool dumps = false);
  /// The mean loss over one epoch of `windows`, or over the first train.eval_tokens of it.
  double evaluate(const data::Windows& windows);

  const Blueprint& blueprint() const { return blueprint_; }
  const StepProgram& program() const { return step_; }
  const memory::Pool& pool() const { return pool_; }

 private:
  void add_shards(std::string_view group, graph::ValueId OwnedParameter::*value,
                  std::vector<checkpoint::Shard>& shards) const;
  void load(const data::Windows& windows, int64_t first, const parallel::Deal& deal);
  void run(graph::Segment segment);
  double total(ops::StepSums::Total which);

  Blueprint blueprint_;
  const Config& config_;
  Device& device_;
  comm::Communicator& communicator_;
  parallel::Place place_;
  StepProgram step_;
  Dump dump_;
  memory::Pool pool_;
  executor::Executor executor_;
};

}  // namespace braid::train
