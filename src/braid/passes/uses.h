#pragma once

#include <optional>
#include <vector>

#include "braid/graph/graph.h"

namespace braid::passes {

/// Which nodes touch a value, by their index in the graph.
struct Uses {
  std::optional<size_t> writer;  ///< The last one, for state that several update.
  size_t output = 0;             ///< The value's place among the writer's outputs.
  std::vector<size_t> readers;   ///< Ascending; a node that reads it twice is here twice.
};

/// By value.
std::vector<Uses> find_uses(const graph::Graph& graph);

/// Removes the nodes whose op a pass has reset.
void erase_empty_nodes(graph::Graph& graph);

}  // namespace braid::passes
