#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/optimizers.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// The scale that clips the gradient.
float clipping(double clip, const View& squared_norm) {
  const double norm = std::sqrt(*row<double>(squared_norm));
  return static_cast<float>(clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1);
}

void adamw(const AdamWOptions& options, int64_t step, double learning_rate, const View& gradient,
           const View& squared_norm, const AdamWState& state) {
  const AdamWFactors factors(options, step, learning_rate);
  parallel_for(gradient.size(), kMaxLanes, [&](Range share, int) HWY_ATTR {
    const Vec clip = splat(clipping(options.clip, squared_norm));
    const Vec m_rate = splat(factors.m_rate);
    const Vec v_rate = splat(factors.v_rate);
    const Vec v_unbias = splat(factors.v_unbias);
    const Vec stride = splat(factors.stride);
    const Vec decay = splat(factors.decay);
    const Vec eps = splat(factors.eps);
    Bf16* bf16_weights = row<Bf16>(state.bf16_weights);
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
      const Vec weight = hn::NegMulAdd(stride, direction, hn::Mul(load(weights, at), decay));
      store(weight, weights, at);
      if (bf16_weights != nullptr) store(weight, bf16_weights, at);
      store(m, ms, at);
      store(v, vs, at);
    });
  });
}

void nesterov_momentum(double clip, float beta, const View& gradient, const View& squared_norm,
                       const View& momentum, const View& direction) {
  const float scale = clipping(clip, squared_norm);
  for_elements(direction, [=]<class T>(T, auto at) INLINED {
    const Vec given = load(row(gradient), at);
    Vec m = load(row(momentum), at);
    m = hn::MulAdd(splat(1 - beta), hn::MulSub(given, splat(scale), m), m);
    store(m, row(momentum), at);
    store(hn::MulAdd(splat(beta), m, hn::Mul(given, splat((1 - beta) * scale))), row<T>(direction),
          at);
  });
}

void normalize(const View& from, const View& squared_norm, double eps, const View& to) {
  const auto scale = static_cast<float>(1 / std::max(std::sqrt(*row<double>(squared_norm)), eps));
  for_elements(to, [=]<class T>(T, auto at) INLINED {
    store(hn::Mul(load(row(from), at), splat(scale)), row<T>(to), at);
  });
}

void scale_add(float from_factor, const View& from, float to_factor, const View& to) {
  with_type(from.dtype, [&]<class From>(From) HWY_ATTR {
    for_elements(to, [=]<class T>(T, auto at) INLINED {
      const Vec kept = hn::Mul(load(row<T>(to), at), splat(to_factor));
      store(hn::MulAdd(load(row<From>(from), at), splat(from_factor), kept), row<T>(to), at);
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(adamw);
HWY_EXPORT(nesterov_momentum);
HWY_EXPORT(normalize);
HWY_EXPORT(scale_add);

void adamw(const AdamWOptions& options, int64_t step, double learning_rate, const View& gradient,
           const View& squared_norm, const AdamWState& state) {
  HWY_DYNAMIC_DISPATCH(adamw)(options, step, learning_rate, gradient, squared_norm, state);
}

void nesterov_momentum(double clip, float beta, const View& gradient, const View& squared_norm,
                       const View& momentum, const View& direction) {
  HWY_DYNAMIC_DISPATCH(nesterov_momentum)(clip, beta, gradient, squared_norm, momentum, direction);
}

void normalize(const View& from, const View& squared_norm, double eps, const View& to) {
  HWY_DYNAMIC_DISPATCH(normalize)(from, squared_norm, eps, to);
}

void scale_add(float from_factor, const View& from, float to_factor, const View& to) {
  HWY_DYNAMIC_DISPATCH(scale_add)(from_factor, from, to_factor, to);
}

}  // namespace braid::cpu
#endif
