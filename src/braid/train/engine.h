#pragma once

#include <cmath>
#include <future>
#include <vector>

#include "braid/checkpoint/format.h"
#include "braid/cluster/process_groups.h"
#include "braid/compiler/step_program.h"
#include "braid/data/blend.h"
#include "braid/executor/executor.h"
#include "braid/telemetry/dump.h"
#include "braid/telemetry/metrics.h"

namespace braid::train {

/// A copy of a rank's state in host memory.
struct Snapshot {
  std::vector<checkpoint::Shard> shards;
  EventPtr filled;
};

/// What the training loop asks of one step.
struct Steering {
  bool dumps = false;
  bool is_traced = false;       ///< Each op is then launched and timed by itself.
  double most_norm = INFINITY;  ///< A gradient whose norm is not within this makes no update.
  int64_t skipped_updates = 0;  ///< So far. AdamW's bias correction does not count them.
  int64_t schedule_origin = 0;  ///< The warm-up and the schedule take the steps after it.
  int64_t gap = 0;              ///< The sequences between this batch and the next.
  /// Numbers to add up over the ranks as the step ends, in the host's one exchange of scalars.
  std::function<std::vector<uint64_t>(const telemetry::StepResult&)> shared;
};

/// One rank's model, optimizer state and executor. Constructing an engine involves no other rank;
/// all ranks call its methods together.
class Engine {
 public:
  /// The engine computes on `threads` threads, if that is not 0 and is fewer than `plan` has.
  Engine(compiler::ParallelPlan plan, backend::Backend& backend,
         const cluster::ProcessGroups& groups, int threads = 0);

  /// This rank's primary shards of the weights. `state` adds those of the optimizer state.
  std::vector<checkpoint::Shard> weights() const;
  std::vector<checkpoint::Shard> state() const;

  /// Starts to copy `state()`. The copy overlaps the next step, whose update waits for it.
  Snapshot snapshot();

  /// Initialises this rank's primary shards of all weights, or of the mixing weights.
  void initialize(bool only_mixing = false);
  /// Sends each rank's primary shards to the other ranks. Call it after initialising or loading.
  void sync_parameters() { run(graph::Segment::SyncParameters); }

  /// Takes a step without its update, in which the tuner times the problems that have no choice
  /// yet. All ranks then adopt the lowest rank's choice for each. Returns this rank's timings.
  std::vector<Tuner::Timing> tune(const data::Blend& blend, int64_t first);

  /// Takes one optimizer step on the global batch that starts at sequence `first`, and meanwhile
  /// reads the next batch. `step` counts from 1.
  telemetry::StepResult train(const data::Blend& blend, int64_t step, int64_t first,
                              const Steering& steering = {});
  /// The mean loss over one epoch of `dataset`, or over train.eval_tokens of it. Returns
  /// nothing if `gives_up`, which is asked before each batch, and must answer alike on all ranks.
  std::optional<telemetry::Validation> evaluate(const data::Dataset& dataset,
                                                const std::function<bool()>& gives_up = nullptr);

  const compiler::ParallelPlan& plan() const { return plan_; }
  const compiler::StepProgram& program() const { return step_; }
  const Pool& pool() const { return pool_; }
  Device& device() const { return device_; }

 private:
  std::vector<checkpoint::Shard> shards_in(const std::string& group) const;
  /// This rank's micro-batches, and how many targets count in those of all ranks.
  struct Loaded {
    executor::Request request;
    int64_t counted = 0;
  };
  template <class Series>
  data::Batch read(const Series& series, int64_t first,
                   const parallel::MicroBatchAssignment& assignment) const;
  Loaded load(const std::function<data::Batch()>& get);
  executor::Request request_for(const data::Batch& batch) const;
  uint64_t own_count(const data::Batch& batch) const;
  std::vector<uint64_t> load_extremes(executor::Readings& readings) const;
  bool uses_graphs() const { return config_.train.graphs && config_.uses_gpus(); }
  void share_scalars(std::future<data::Batch> next, std::vector<uint64_t> extremes,
                     const Steering& steering, telemetry::StepResult& result);
  executor::Outcome run(graph::Segment segment, const executor::Request& request = {});

  compiler::ParallelPlan plan_;
  const Config& config_;
  Device& device_;
  Tuner& tuner_;
  comm::Communicator& communicator_;
  comm::Communicator* pipeline_;
  parallel::MeshCoordinates place_;
  compiler::StepProgram step_;
  executor::Taps dump_taps_;
  Pool pool_;
  executor::Executor executor_;
  PinnedBuffer pinned_snapshot_;
  Address snapshot_{};
  std::unique_ptr<Stream> snapshot_stream_;
  std::pair<const data::Blend*, int64_t> read_ahead_of_;
  std::optional<Loaded> read_ahead_;
  int64_t steps_taken_ = 0;
};

}  // namespace braid::train
