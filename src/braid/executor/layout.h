#pragma once

#include "braid/executor/program.h"

namespace braid::executor {

/// Puts a scheduled program's arena values, workspaces and sums to the planner, and writes the
/// validated answer into it. Returns the bytes to clear in the block of sums.
std::vector<Range> lay_out(const graph::Graph& graph, Program& program);

}  // namespace braid::executor
