#pragma once

#include <string>
#include <vector>

#include "braid/compiler/optimizer.h"

// The segments that work on ZeRO buckets: the optimizer update, and the parameter sync.

namespace braid::compiler {

/// A rank's primary shard of a parameter: boxes of the whole tensor, which may be none, packed from
/// element `first` on in each of `values`.
struct OwnedParameter {
  std::string name;
  Shape shape;
  model::Initializer initial;
  bool is_mixing = false;
  bool is_frozen = false;
  int64_t held_bytes = 0;  ///< The weight's bytes on this rank; 0 if ZeRO-3 gathers it.
  std::vector<Box> boxes;
  int64_t first = 0;
  /// The tensors by checkpoint group: "params", and one such as "optim/m" for each optimizer state.
  /// They are kAbsent where the rank does not use the parameter.
  std::map<std::string, graph::ValueId> values;
};

/// Adds the gradient norm, the optimizers and the all-gather of weights.
std::vector<TrainedBucket> add_update(graph::Graph& graph,
                                      const std::vector<parallel::Bucket>& buckets,
                                      const UpdateInputs& in);

/// Adds the collectives that fill every rank's weights and state from the primary shards.
void add_parameter_sync(graph::Graph& graph, const std::vector<TrainedBucket>& buckets);

std::vector<OwnedParameter> list_owned_parameters(const model::Parameters& parameters,
                                                  const std::vector<TrainedBucket>& buckets,
                                                  const UpdateInputs& in);

}  // namespace braid::compiler
