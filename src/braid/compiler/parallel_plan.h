#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "braid/config/config.h"
#include "braid/executor/program.h"
#include "braid/parallel/device_mesh.h"
#include "braid/parallel/micro_batch_assignment.h"
#include "braid/parallel/pipeline_schedule.h"
#include "braid/parallel/tensor_parallel.h"

namespace braid::compiler {

/// The most micro-batches in a rank's step, or in all the stages of a forecast.
constexpr int64_t kMostMicroBatches = int64_t{1} << 19;

/// What a plan needs to know of the whole model's graph, for one size of micro-batch.
struct ModelProfile {
  std::vector<double> work;            ///< Of each sublayer, with the head as the last.
  std::vector<uint64_t> fingerprints;  ///< A hash of each sublayer's ops and their shapes.
  std::vector<Dim> split_dims;         ///< The dimensions that tensor parallelism splits.
  double flops_per_token = 0;
};

/// One model's profiles, by the tokens of a micro-batch.
using ModelProfiles = std::map<int64_t, ModelProfile>;

/// How a config's work is divided among a job's ranks. Every rank makes the same plan.
class ParallelPlan {
 public:
  /// An impossible layout is an InputError. A profile takes long to make, so plans that differ only
  /// in layout, ranks and micro-batch may share `profiles`.
  ParallelPlan(Config config, int ranks, ModelProfiles* profiles = nullptr);

  const Config& config() const { return config_; }
  const parallel::DeviceMesh& mesh() const { return mesh_; }
  /// The first sublayer of each piece of the model: the stages' first chunks, then their second.
  const std::vector<int>& first_sublayers() const { return first_sublayers_; }

  /// The shares of the tensor-parallel rank with this index.
  parallel::TensorSplit tensor_split(int index) const;

  /// The FLOPs of the whole model's matmuls, forward and backward.
  double flops_per_token() const { return flops_per_token_; }

  /// The micro-batches of a global batch, or of a batch of at most as many `sequences`.
  const parallel::MicroBatchAssignment& assignment() const { return assignment_; }
  parallel::MicroBatchAssignment assignment(int64_t sequences) const;
  /// The stage's part in a training step. It is made at the first call, by any thread.
  const parallel::StageSchedule& schedule(int stage) const;

  /// The arguments of a micro-batch of `sequences`, after `before` others in the rank's inputs.
  graph::Arguments arguments(int rank, int64_t sequences, int64_t before = 0) const;
  /// Turns the rank's `schedule` over its micro-batches in `assignment` into tasks.
  std::vector<executor::Task> tasks(int rank, const parallel::MicroBatchAssignment& assignment,
                                    const parallel::Actions& schedule) const;

  /// The tasks of a training step, without the step's number, learning rate and loss weight.
  std::vector<executor::Task> step_tasks(int rank) const;

  /// The first stage with the same program as `stage`, but for names and the sizes of its rings.
  int first_stage_like(int stage) const;
  /// The ranks that may be the peak rank, ascending. For every rank, some candidate that comes no
  /// later needs at least as much memory.
  std::vector<int> peak_rank_candidates() const;

  /// Warns of ranks that will be idle for all or much of a step.
  std::vector<std::string> warnings() const;

 private:
  struct Schedules;

  Config config_;
  parallel::DeviceMesh mesh_;
  parallel::MicroBatchAssignment assignment_;
  std::vector<int> first_sublayers_;
  double flops_per_token_ = 0;
  std::vector<uint64_t> fingerprints_;
  // The tensor-parallel ranks whose shapes differ from the previous rank's.
  std::set<int> distinct_tensor_ranks_{0};
  std::shared_ptr<Schedules> schedules_;
};

}  // namespace braid::compiler
