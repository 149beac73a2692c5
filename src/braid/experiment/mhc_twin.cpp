#include "braid/experiment/mhc_twin.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace braid::experiment {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Numbers rms_normalize(Numbers x, double eps) {
  const double squares = std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
  for (double& value : x) value /= std::sqrt(squares / static_cast<double>(x.size()) + eps);
  return x;
}

Numbers sinkhorn(Numbers m, const kernels::MhcOptions& options) {
  const int64_t n = options.streams;
  const auto normalize = [&](int64_t across, int64_t along, double eps) {
    for (int64_t line = 0; line < n; ++line) {
      double sum = eps;
      for (int64_t i = 0; i < n; ++i) sum += m[line * across + i * along];
      for (int64_t i = 0; i < n; ++i) m[line * across + i * along] /= sum;
    }
  };
  for (double& entry : m) entry = std::exp(entry);
  normalize(n, 1, 0);
  for (double& entry : m) entry += options.eps;
  for (int i = 0; i < options.sinkhorn_iters; ++i) {
    if (i > 0) normalize(n, 1, options.eps);
    normalize(1, n, options.eps);
  }
  return m;
}

void map(const kernels::MhcOptions& options, const kernels::MhcInputsOf<Numbers>& in,
         kernels::MhcOutputsOf<Numbers>& out) {
  const Numbers y = rms_normalize(out.y, options.norm_eps);
  for (int64_t m = 0; m < std::ssize(in.bias); ++m) {
    const int64_t group = std::min<int64_t>(m / options.streams, 2);
    const double z =
        std::inner_product(y.begin(), y.end(), in.phi.begin() + m * std::ssize(y), 0.0);
    const double logit = in.alpha[group] * z + in.bias[m];
    if (group == 0) out.pre.push_back(sigmoid(logit) + options.eps);
    if (group == 1) out.post.push_back(2 * sigmoid(logit));
    if (group == 2) out.res.push_back(logit);
  }
  if (options.clamp_min != options.clamp_max) {
    for (double& logit : out.res)
      logit = std::clamp<double>(logit, options.clamp_min, options.clamp_max);
  }
  if (options.constrained && !out.res.empty()) out.res = sinkhorn(out.res, options);
}

}  // namespace

kernels::MhcOutputsOf<Numbers> mhc_twin(const kernels::MhcOptions& options,
                                        const kernels::MhcInputsOf<Numbers>& in) {
  const size_t n = options.streams;
  const size_t d = in.x.size() / n;
  kernels::MhcOutputsOf<Numbers> out{.y = in.x};
  for (size_t i = 0; !in.out.empty() && i < n; ++i) {
    for (size_t c = 0; c < d; ++c) {
      out.y[i * d + c] = in.post[i] * in.out[c];
      for (size_t j = 0; j < n; ++j) out.y[i * d + c] += in.res[j * n + i] * in.x[j * d + c];
    }
  }
  if (!in.phi.empty()) map(options, in, out);

  const Numbers& pre = in.pre.empty() ? out.pre : in.pre;
  if (pre.empty()) return out;
  out.block_in.resize(d);
  for (size_t i = 0; i < n * d; ++i) out.block_in[i % d] += pre[i / d] * out.y[i];
  if (in.gain.empty()) return out;
  out.block_in = rms_normalize(out.block_in, options.norm_eps);
  for (size_t c = 0; c < d; ++c) out.block_in[c] *= in.gain[c];
  return out;
}

}  // namespace braid::experiment
