// AdamW in one pass, which reads 16 bytes and writes 12 or 14 for each weight, and the passes
// between Muon's matmuls. Every multiplication
// that feeds a sum is an explicit FMA, so the compiler has no choice that could differ between a
// vector and a single element.

#include "braid/backend/cuda/kernels/elements.h"
#include "braid/backend/cuda/kernels/kernels.h"

namespace braid::cuda {
namespace {

constexpr int kWeights = kVectorSize<float>;

struct AdamWArgs {
  const float* gradient;
  const double* squared_norm;
  float *weights, *m, *v;
  Bf16* bf16_weights;
  double clip;
  AdamWFactors factors;
  Elements<kWeights, 4> elements;
};

/// The scale that clips the gradient. It is 1 if the norm is NaN.
BRAID_DEVICE float clipping(double clip, const double* squared_norm) {
  if (clip <= 0) return 1;
  return static_cast<float>(fmin(1.0, clip / (sqrt(*squared_norm) + 1e-6)));
}

__global__ void __launch_bounds__(kElementThreads)
    adamw_kernel(const __grid_constant__ AdamWArgs args) {
  const AdamWFactors& factors = args.factors;
  const float clip = clipping(args.clip, args.squared_norm);
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    float gradient[kCount], weights[kCount], m[kCount], v[kCount];
    load(gradient, args.gradient + first);
    load(weights, args.weights + first);
    load(m, args.m + first);
    load(v, args.v + first);
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float g = gradient[i] * clip;
      m[i] = fmaf(factors.m_rate, fmaf(gradient[i], clip, -m[i]), m[i]);
      v[i] = fmaf(factors.v_rate, fmaf(g, g, -v[i]), v[i]);
      weights[i] *= factors.decay;
    }
    // Roots and quotients branch, so they come after the first use of every load.
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float direction = m[i] / fmaf(sqrtf(v[i]), factors.v_unbias, factors.eps);
      weights[i] = fmaf(-factors.stride, direction, weights[i]);
    }
    store(args.weights + first, weights);
    store(args.m + first, m);
    store(args.v + first, v);
    // Half a vector, so that a warp's accesses to the seven arrays of f32 can fill their sectors.
    if (args.bf16_weights != nullptr) store(args.bf16_weights + first, weights);
  });
}

template <class T>
struct NesterovArgs {
  const float* gradient;
  const double* squared_norm;
  float* momentum;
  T* direction;
  double clip;
  float beta;
  Elements<kVectorSize<T>> elements;
};

template <class T>
__global__ void __launch_bounds__(kElementThreads)
    nesterov_momentum_kernel(const __grid_constant__ NesterovArgs<T> args) {
  const float scale = clipping(args.clip, args.squared_norm), rate = 1 - args.beta;
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    float values[kCount], m[kCount];
    load(values, args.gradient + first);
    load(m, args.momentum + first);
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) {
      m[i] = fmaf(rate, fmaf(values[i], scale, -m[i]), m[i]);
      values[i] = fmaf(args.beta, m[i], values[i] * (rate * scale));
    }
    store(args.momentum + first, m);
    store(args.direction + first, values);
  });
}

template <class T>
struct NormalizeArgs {
  const float* from;
  const double* squared_norm;
  T* to;
  double eps;
  Elements<kVectorSize<T>> elements;
};

template <class T>
__global__ void __launch_bounds__(kElementThreads)
    normalize_kernel(const __grid_constant__ NormalizeArgs<T> args) {
  const auto scale = static_cast<float>(1 / fmax(sqrt(*args.squared_norm), args.eps));
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    float values[kCount];
    load(values, args.from + first);
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] *= scale;
    store(args.to + first, values);
  });
}

template <class From, class To>
struct ScaleAddArgs {
  const From* from;
  To* to;
  float from_factor, to_factor;
  Elements<kCommonVectorSize<From, To>> elements;
};

template <class From, class To>
__global__ void __launch_bounds__(kElementThreads)
    scale_add_kernel(const __grid_constant__ ScaleAddArgs<From, To> args) {
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    float terms[kCount], sums[kCount];
    load(terms, args.from + first);
    load(sums, args.to + first);
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i)
      sums[i] = fmaf(terms[i], args.from_factor, sums[i] * args.to_factor);
    store(args.to + first, sums);
  });
}

}  // namespace

void adamw(const AdamWOptions& options, int64_t step, double learning_rate, const View& gradient,
           const View& squared_norm, const AdamWState& state) {
  const bool is_aligned = starts_are_aligned({gradient, state.weights, state.m, state.v}) &&
                          static_cast<uintptr_t>(state.bf16_weights.address) % 8 == 0;
  KernelCall call("adamw");
  launch_elements(call, adamw_kernel,
                  {call.reads(gradient),
                   call.reads<double>(squared_norm),
                   call.writes(state.weights),
                   call.writes(state.m),
                   call.writes(state.v),
                   call.writes<Bf16>(state.bf16_weights),
                   options.clip,
                   {options, step, learning_rate},
                   {gradient.size(), is_aligned}});
}

void nesterov_momentum(double clip, float beta, const View& gradient, const View& squared_norm,
                       const View& momentum, const View& direction) {
  with_type(direction.dtype, [&]<class T>(T) {
    KernelCall call("nesterov_momentum");
    launch_elements(call, nesterov_momentum_kernel<T>,
                    {call.reads(gradient),
                     call.reads<double>(squared_norm),
                     call.writes(momentum),
                     call.writes<T>(direction),
                     clip,
                     beta,
                     {gradient.size(), starts_are_aligned({gradient, momentum, direction})}});
  });
}

void normalize(const View& from, const View& squared_norm, double eps, const View& to) {
  with_type(to.dtype, [&]<class T>(T) {
    KernelCall call("normalize");
    launch_elements(call, normalize_kernel<T>,
                    {call.reads(from),
                     call.reads<double>(squared_norm),
                     call.writes<T>(to),
                     eps,
                     {to.size(), starts_are_aligned({from, to})}});
  });
}

void scale_add(float from_factor, const View& from, float to_factor, const View& to) {
  with_type(from.dtype, [&]<class From>(From) {
    with_type(to.dtype, [&]<class To>(To) {
      KernelCall call("scale_add");
      launch_elements(call, scale_add_kernel<From, To>,
                      {call.reads<From>(from),
                       call.writes<To>(to),
                       from_factor,
                       to_factor,
                       {to.size(), starts_are_aligned({from, to})}});
    });
  });
}

}  // namespace braid::cuda
