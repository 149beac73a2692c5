#include "braid/optim/adamw.h"

#include "braid/ops/common.h"

namespace braid::optim {

void adamw(graph::Tensor weights, graph::Tensor bf16_weights, graph::Tensor gradient,
           const graph::Tensors& moments, graph::Tensor squared_norm,
           const kernels::AdamWOptions& options, double lr_scale) {
  ops::expect_shape("adamw", "the gradient", gradient, sizes_of(weights.shape()));
  const auto update = [=](const graph::Launch& launch) {
    launch.kernels.adamw(options, launch.arguments.step, lr_scale * launch.arguments.learning_rate,
                         launch.in[0], launch.in[1],
                         {launch.out[0], launch.out[1], launch.out[2], launch.out[3]});
  };
  ops::apply(ops::LambdaOp("adamw", update), {gradient, squared_norm},
             {weights, moments.at(0), moments.at(1), bf16_weights});
}

}  // namespace braid::optim
