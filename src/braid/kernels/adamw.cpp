#include "braid/kernels/adamw.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/kernels/adamw.cpp"
#include <hwy/foreach_target.h>

#include "braid/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

void adamw(const AdamWOptions& options, int64_t step, double learning_rate, const View& gradient,
           const View& squared_norm, const AdamWState& state) {
  const double norm = std::sqrt(*row<double>(squared_norm));
  const auto steps = static_cast<double>(step);
  parallel_for(gradient.size(), kMaxLanes, [&](Range share, int) HWY_ATTR {
    const auto constant = [](double value) HWY_ATTR { return splat(static_cast<float>(value)); };
    const Vec clip = constant(options.clip > 0 ? std::min(1.0, options.clip / (norm + 1e-6)) : 1);
    const Vec m_rate = constant(1 - options.beta1);
    const Vec v_rate = constant(1 - options.beta2);
    const Vec v_unbias = constant(1 / std::sqrt(1 - std::pow(options.beta2, steps)));
    const Vec stride = constant(learning_rate / (1 - std::pow(options.beta1, steps)));
    const Vec decay = constant(1 - learning_rate * options.weight_decay);
    const Vec eps = constant(options.eps);
    const float* gradients = row(gradient);
    float* weights = row(state.weights);
    float* ms = row(state.m);
    float* vs = row(state.v);
    for_vectors(share, [&](auto at) INLINED {
      const Vec g = hn::Mul(load(gradients, at), clip);
      Vec m = load(ms, at);
      Vec v = load(vs, at);
      m = hn::MulAdd(m_rate, hn::Sub(g, m), m);
      v = hn::MulAdd(v_rate, hn::MulSub(g, g, v), v);
      const Vec direction = hn::Div(m, hn::MulAdd(hn::Sqrt(v), v_unbias, eps));
      store(hn::NegMulAdd(stride, direction, hn::Mul(load(weights, at), decay)), weights, at);
      store(m, ms, at);
      store(v, vs, at);
    });
  });
}

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels {

HWY_EXPORT(adamw);

void adamw(const AdamWOptions& options, int64_t step, double learning_rate, const View& gradient,
           const View& squared_norm, const AdamWState& state) {
  HWY_DYNAMIC_DISPATCH(adamw)(options, step, learning_rate, gradient, squared_norm, state);
}

}  // namespace braid::kernels
#endif
