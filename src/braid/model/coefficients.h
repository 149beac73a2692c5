#pragma once

#include "braid/model/model_config.h"
#include "braid/model/sublayer.h"
#include "braid/ops/mhc.h"
#include "braid/ops/primitives.h"

// What the residual forms that have several streams share.

namespace braid::model {

inline ops::MhcOptions mhc_options(const ModelConfig& config) {
  return {static_cast<int>(config.streams),
          static_cast<int>(config.mhc.sinkhorn_iters),
          static_cast<float>(config.mhc.eps),
          static_cast<float>(config.norm_eps),
          static_cast<float>(config.mhc.clamp_min),
          static_cast<float>(config.mhc.clamp_max),
          runs_sinkhorn(config.residual)};
}

/// Names the streams that a sublayer reads from, and its coefficients.
inline void name_mixing(const Sublayer& sublayer, graph::Tensor streams,
                        const ops::MhcOutputs& maps) {
  streams.named(sublayer.hc_name + ".streams");
  maps.pre.named(sublayer.hc_name + ".pre");
  maps.post.named(sublayer.hc_name + ".post");
  maps.res.named(sublayer.hc_name + ".res");
}

/// The same coefficients for each token of `streams`: N of them, or N by N.
inline graph::Tensor for_each_token(graph::Tensor streams, const std::vector<float>& values) {
  const Dim tokens = streams.dim(0), n = streams.dim(1);
  const graph::Tensor row = ops::constant(streams.graph(), {{std::ssize(values)}}, values);
  return ops::reshape(ops::broadcast(row, 0, tokens),
                      std::ssize(values) == n.size ? Shape{tokens, n} : Shape{tokens, n, n});
}

inline std::vector<float> equal_shares(int64_t n) {
  return std::vector<float>(n, 1 / static_cast<float>(n));
}

/// Replaces the coefficients that the config fixes: `pre` by `reading`, `post` by ones, and `res`
/// by the identity.
inline void fix_coefficients(const MhcConfig& config, graph::Tensor streams,
                             const std::vector<float>& reading, ops::MhcOutputs& maps) {
  const size_t n = reading.size();
  std::vector<float> identity(n * n);
  for (size_t i = 0; i < n; ++i) identity[i * (n + 1)] = 1;
  if (config.pre == Coefficients::Fixed) maps.pre = for_each_token(streams, reading);
  if (config.post == Coefficients::Fixed)
    maps.post = for_each_token(streams, std::vector<float>(n, 1));
  if (config.res == Coefficients::Fixed) maps.res = for_each_token(streams, identity);
}

}  // namespace braid::model
