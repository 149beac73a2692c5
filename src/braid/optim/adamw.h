#pragma once

#include "braid/graph/graph.h"
#include "braid/kernels/optimizers.h"

namespace braid::optim {

/// Adds the AdamW update of `weights`, with gradient clipping, at `lr_scale` times the step's rate.
/// `squared_norm` is the squared norm of the whole model's gradient. `bf16_weights`, if present,
/// gets a rounded copy. `moments` are the first and the second.
void adamw(graph::Tensor weights, graph::Tensor bf16_weights, graph::Tensor gradient,
           const graph::Tensors& moments, graph::Tensor squared_norm,
           const kernels::AdamWOptions& options, double lr_scale);

}  // namespace braid::optim
