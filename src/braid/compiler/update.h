#pragma once

#include <string>
#include <vector>

#include "braid/model/parameters.h"
#include "braid/optim/adamw.h"
#include "braid/parallel/tensor_parallel.h"
#include "braid/parallel/zero_buckets.h"

// The segments that work on ZeRO buckets: the optimizer update, and the parameter sync.

namespace braid::compiler {

/// A rank's primary shard of a parameter: boxes of the whole tensor, which may be none, packed from
/// element `first` on in each of `values`.
struct OwnedParameter {
  std::string name;
  Shape shape;
  model::Initializer initial;
  bool is_mixing = false;
  int64_t held_bytes = 0;  ///< The weight's bytes on this rank; 0 if ZeRO-3 gathers it.
  std::vector<Box> boxes;
  int64_t first = 0;
  /// The tensors by checkpoint group: "params", and one such as "optim/m" for each optimizer state.
  std::map<std::string, graph::ValueId> values;
};

/// Adds the gradient norm, AdamW and the all-gather of weights. Returns each bucket's state.
/// `steps` has what to add to the weights that no gradient moves.
std::vector<optim::AdamWState> add_update(graph::Graph& graph,
                                          const std::vector<parallel::Bucket>& buckets,
                                          const ops::StepSums& sums,
                                          const kernels::AdamWOptions& options,
                                          graph::ProcessGroup world,
                                          const std::map<graph::ValueId, graph::Tensor>& steps);

/// Adds the collectives that fill every rank's weights and state from the primary shards.
void add_parameter_sync(graph::Graph& graph, const std::vector<parallel::Bucket>& buckets,
                        const std::vector<optim::AdamWState>& states);

std::vector<OwnedParameter> list_owned_parameters(const model::Parameters& parameters,
                                                  const std::vector<parallel::Bucket>& buckets,
                                                  const std::vector<optim::AdamWState>& states,
                                                  const parallel::TensorSplit& tensor_split);

}  // namespace braid::compiler
