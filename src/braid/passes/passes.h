#pragma once

#include "braid/graph/graph.h"

// Rewrites that keep a graph's results. They run in this order.

namespace braid::passes {

/// Before differentiation: joins an mHC entry (`post` or `spread`), the mappings and collapse that
/// read its streams, and the norm after them into one node, which passes over the streams once.
void fuse_mhc(graph::Graph& graph);

/// After it: where a term is computed only to be added to a sum, has its op add it there directly.
void fold_sums(graph::Graph& graph);

/// Lets an op that can work in place write its output over an input that nothing reads later.
void reuse_inputs(graph::Graph& graph);

}  // namespace braid::passes
