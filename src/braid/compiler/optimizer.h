#pragma once

#include "braid/compiler/parallel_plan.h"
#include "braid/compiler/weight_groups.h"
#include "braid/parallel/zero_buckets.h"

namespace braid::compiler {

/// A bucket of weights, with its optimizer's state.
struct TrainedBucket : parallel::Bucket {
  optim::WeightGroup group;
  graph::Tensors state;  ///< In f32, and in the order of optim::state_names.
};

struct UpdateInputs {
  const ParallelPlan& plan;
  int rank;
  const GroupedWeights& weights;
  const ops::StepSums& sums;
  /// What to add to the weights that no gradient moves.
  const std::map<graph::ValueId, graph::Tensor>& steps;

  graph::Tensor squared_norm() const {
    return sums.totals().view(ops::StepSums::kSquaredNorm, {{1}});
  }
};

/// Updates the buckets of one optim::Method.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Whether each replica keeps the state of all its `owned` shard, and repeats the update. If not,
  /// a rank has state only for its primary shard.
  virtual bool replicates_state() const { return true; }

  /// Adds the nodes that leave the new values in each bucket's `master`, as far as its state
  /// reaches, and on all ranks in the weights that the model reads.
  virtual void add_update(const std::vector<const TrainedBucket*>& buckets,
                          const UpdateInputs& in) const = 0;
};

const Optimizer& muon_optimizer();

/// Sends the `owned_weights` to the other ranks of the shard group, unless ZeRO-3 does that later.
void gather_updated_weights(const parallel::Bucket& bucket);

}  // namespace braid::compiler
