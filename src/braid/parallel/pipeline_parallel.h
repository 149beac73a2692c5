#pragma once

#include <set>
#include <span>

#include "braid/parallel/device_mesh.h"

namespace braid::parallel {

/// The first sublayer of each of `stages` stages, such that the costliest stage costs least. Where
/// that leaves a choice, earlier stages get less, since 1F1B has them hold more micro-batches.
std::vector<int> balance_stages(std::span<const double> sublayer_costs, int stages);

/// Pipeline parallelism: cuts a forward graph down to the rank's pieces, each of which receives and
/// sends the activations that cross its ends. The stages take the pieces in turn, and with more
/// pieces than stages, each has several chunks. Returns the weights tied between the end stages.
std::set<ValueId> apply_pipeline_parallel(Graph& graph, std::span<const int> first_sublayers,
                                          const DeviceMesh& mesh, int rank);

/// After all other passes: copies what is to be sent, where it lies in a ring that its transfer
/// does not touch, or is needed after that.
void isolate_transfers(Graph& graph);

}  // namespace braid::parallel
