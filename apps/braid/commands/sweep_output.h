#pragma once

#include "braid/tools/plan/machine.h"
#include "braid/tools/sweep/room.h"

namespace braid::app {

/// Prints each run's size, memory and forecast time. If `facts.ranks_per_node` is 0, a node holds
/// the run's ntasks-per-node, or else all its ranks.
void print_grid(const sweep::Grid& grid, const sweep::Room& room, const plan::MachineFacts& facts,
                bool as_json);

}  // namespace braid::app
