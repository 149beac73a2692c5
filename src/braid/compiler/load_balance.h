#pragma once

#include <map>

#include "braid/config/config.h"
#include "braid/model/mlp.h"
#include "braid/ops/step_sums.h"
#include "braid/parallel/device_mesh.h"

namespace braid::compiler {

/// Tensors by the id of the value that they belong to.
using TensorsById = std::map<graph::ValueId, graph::Tensor>;

/// Counts the experts' loads, and balances them: by the balance loss, and by the routers' biases.
/// It deals only with the routers of the rank's own pipeline stage.
class LoadBalance {
 public:
  /// Adds the counting to a rank's forward pass.
  LoadBalance(graph::Graph& graph, const Config& config, const std::vector<model::Router>& routers,
              const ops::StepSums& sums);

  /// The gradients with which the balance loss starts the backward pass.
  TensorsById add_seeds() const;
  /// Adds up the loads of the global batch in the update. Returns what to add to each bias.
  TensorsById add_bias_steps(const parallel::DeviceMesh& mesh, int rank) const;

  /// [routers, experts], in f32: each expert's tokens in the step, and 0 in other stages' layers.
  /// Absent if the stage has no router.
  graph::ValueId loads() const { return loads_.id(); }

 private:
  graph::Graph& graph_;
  const Config& config_;
  std::map<int64_t, model::Router> own_;  // By the row of the loads.
  std::map<int64_t, int> chunks_;         // The chunk of each of those.
  graph::Tensor loads_;
};

}  // namespace braid::compiler
