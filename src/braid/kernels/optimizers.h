#pragma once

#include <cmath>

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
  View bf16_weights;  ///< An optional copy of the new weights, rounded to bf16.
};

/// The numbers that all elements share in one update, which every device computes alike.
struct AdamWFactors {
  float m_rate, v_rate, v_unbias, stride, decay, eps;

  AdamWFactors(const AdamWOptions& options, int64_t step, double learning_rate)
      : m_rate(static_cast<float>(1 - options.beta1)),
        v_rate(static_cast<float>(1 - options.beta2)),
        v_unbias(static_cast<float>(1 / std::sqrt(1 - std::pow(options.beta2, step)))),
        stride(static_cast<float>(learning_rate / (1 - std::pow(options.beta1, step)))),
        decay(static_cast<float>(1 - learning_rate * options.weight_decay)),
        eps(static_cast<float>(options.eps)) {}
};

/// Update number `step`, from 1. `squared_norm` is one f64, for the whole model's gradient.
using AdamW = void(const AdamWOptions& options, int64_t step, double learning_rate,
                   const View& gradient, const View& squared_norm, const AdamWState& state);

/// Muon's Nesterov momentum. With g the gradient, clipped as AdamW clips it, `momentum` moves to g
/// by 1 - beta, and `direction` is g moved to the new momentum by beta. Only that may be bf16.
using NesterovMomentum = void(double clip, float beta, const View& gradient,
                              const View& squared_norm, const View& momentum,
                              const View& direction);

/// to = from / max(norm, eps). `from` is f32, and `squared_norm` one f64.
using Normalize = void(const View& from, const View& squared_norm, double eps, const View& to);

/// to = to_factor * to + from_factor * from, each in f32 or bf16.
using ScaleAdd = void(float from_factor, const View& from, float to_factor, const View& to);

}  // namespace braid::kernels
