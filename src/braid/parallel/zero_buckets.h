#pragma once

#include <map>
#include <set>
#include <vector>

#include "braid/ops/step_sums.h"
#include "braid/parallel/device_mesh.h"

namespace braid::parallel {

/// Weights that lie end to end in a flat buffer, as their gradients do, so that one collective or
/// one update serves them all. All have the same dtype and number of dimensions, and are of one
/// group.
///
/// Each rank of the `shard_group` owns an uneven shard, which it alone in that group updates.
/// ZeRO-1 shards the optimizer state, ZeRO-2 also the gradients, and ZeRO-3 (FSDP) also the
/// weights. The ranks of the `replica_group` own the same shard, and divide it into primary shards:
/// a rank counts its primary shard in the gradient's norm, and initialises, saves and loads it.
struct Bucket {
  struct Member {
    Tensor weight;
    Tensor gradient;
    Range elements;
  };

  std::vector<Member> members;
  int layer = 0;
  ProcessGroup shard_group, replica_group;
  Range owned;
  Range primary;                         ///< The primary shard, counted from the start of `owned`.
  ops::RowSplit shard_cut, replica_cut;  ///< Every rank's `owned`, and every rank's `primary`.

  Tensor weights;  ///< Absent under ZeRO-3, which all-gathers them for each use.
  /// In the arena under ZeRO-2 and 3, which reduce each micro-batch's. Frozen weights have none.
  Tensor gradients;
  Tensor owned_weights, owned_gradients;
  /// The f32 master weights, which the optimizer updates and a checkpoint holds. Unless the weights
  /// are bf16, this is `owned_weights` itself.
  Tensor master;

  /// The bf16 copy of the master weights; absent if the weights are f32.
  Tensor bf16_weights() const {
    return master.id() == owned_weights.id() ? Tensor{} : owned_weights;
  }

  /// This rank's primary shard of a tensor that is as long as `owned`.
  Tensor primary_shard(Tensor of_owned) const {
    return of_owned.view(primary.begin, {{primary.size()}});
  }
};

struct BucketRules {
  struct Weight {
    int group = 0;  ///< Weights of different groups are updated differently, and share no bucket.
    int64_t size = 0;  ///< On the first tensor rank. It fills the buckets, so all have the same.
  };

  std::map<ValueId, Weight> weights;
  int64_t bytes = 0;  ///< A bucket is full once its weights have this many bytes in f32.
  DType accumulator_dtype = DType::F32;
  std::set<ValueId> tied_weights;  ///< Weights that the first and last stages both use.
  kernels::Target target;
  std::set<ValueId> expert_weights;  ///< Weights that the rank's expert-parallel peers lack.
};

/// Where a weight of `size` elements lies in a bucket, after one that ends at `end`. Each weight is
/// aligned. The gaps hold zeros, which the optimizers leave so.
inline Range next_member(int64_t end, int64_t size, DType dtype, const kernels::Target& target) {
  return Range{0, size}.shifted(round_up(end, target.alignment / size_of(dtype)));
}

/// A rank's `owned` and `primary` in a bucket of `size` elements.
std::pair<Range, Range> shards_of_bucket(int64_t size, ProcessGroup shard_group,
                                         ProcessGroup replica_group, const kernels::Target& target);

/// Moves the weights that the graph's nodes read into buckets, in the order in which the backward
/// pass will finish them. The other weights then take no memory.
std::vector<Bucket> fill_buckets(Graph& graph, const BucketRules& rules, const DeviceMesh& mesh,
                                 int rank);

/// Adds the reduce-scatters and all-reduces that leave the step's gradients in `owned_gradients`.
/// Each starts as soon as the backward pass has finished its bucket, and overlaps with the rest.
void reduce_gradients(Graph& graph, const std::vector<Bucket>& buckets, const ops::StepSums& sums);

/// ZeRO-3: has the forward and backward passes all-gather each layer's weights into the arena,
/// prefetching one layer ahead. Does nothing at lower ZeRO levels.
void gather_weights(Graph& graph, const std::vector<Bucket>& buckets);

}  // namespace braid::parallel
