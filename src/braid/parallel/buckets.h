#pragma once

#include <vector>

#include "braid/graph/graph.h"
#include "braid/parallel/micro_batches.h"

namespace braid::parallel {

/// Parameters that lie end to end in one block of the pool, as their gradient sums do.
/// Every rank holds both whole, and owns one uneven part: it alone updates those weights, holds
/// their optimizer state, and initialises, saves and loads them.
class Bucket {
 public:
  struct Member {
    graph::Tensor parameter;
    graph::Tensor gradient;
    std::vector<Box> owned;   ///< What this rank owns of the parameter.
    int64_t first_owned = 0;  ///< Where those boxes begin, packed, in the bucket's owned part.
  };

  /// Moves `parameters` into the new bucket.
  Bucket(const graph::Tensors& parameters, DataRank place);

  const std::vector<Member>& members() const { return members_; }
  graph::Tensor gradients() const { return gradients_; }
  graph::Tensor owned_weights() const { return owned_weights_; }
  graph::Tensor owned_gradients() const { return owned_gradients_; }

  /// Adds the collective that sums `owned_gradients` over the ranks.
  void reduce_gradients() const;
  /// Adds the collective that gives `owned_weights` to the other ranks.
  void publish_weights() const;

 private:
  std::vector<Member> members_;
  std::vector<Range> parts_;
  graph::Tensor weights_, gradients_, owned_weights_, owned_gradients_;
};

/// Fills buckets with `parameters` in order, closing each once it holds `bucket_bytes`.
std::vector<Bucket> fill_buckets(const graph::Tensors& parameters, int64_t bucket_bytes,
                                 DataRank place);

}  // namespace braid::parallel
