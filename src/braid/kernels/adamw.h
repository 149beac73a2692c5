#pragma once

#include "braid/kernels/view.h"

namespace braid::kernels {

struct AdamWOptions {
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  double clip = 0;  ///< The largest gradient norm; 0 for no limit.
};

struct AdamWState {
  View weights;
  View m;
  View v;
};

/// Update number `step`, from 1. `squared_norm` is one f64: that of the whole model's gradient.
void adamw(const AdamWOptions& options, int64_t step, double learning_rate, const View& gradient,
           const View& squared_norm, const AdamWState& state);

}  // namespace braid::kernels
