#pragma once

#include <fmt/format.h>

#include <cmath>

#include "braid/model/model_config.h"
#include "braid/model/parameters.h"
#include "braid/ops/linear.h"
#include "braid/ops/rms_norm.h"

namespace braid::model {

/// A named part of the model, such as "layers.0.mlp", which declares its weights as it uses them.
struct Module {
  using Tensor = graph::Tensor;

  const ModelConfig& config;
  Parameters& parameters;
  std::string prefix;  ///< Its name and a dot; empty for the whole model.

  Module operator/(std::string_view child) const {
    return {config, parameters, fmt::format("{}{}.", prefix, child)};
  }

  Tensor matrix(const std::string& name, Dim to, Dim from) const {
    return parameters.normal(prefix + name + ".weight", {to, from}, config.init_std);
  }
  Tensor projection(const std::string& name, Dim to, Dim from) const {
    return parameters.as(Role::Projection, matrix(name, to, from));
  }
  /// A sublayer's last matrix starts smaller, since the outputs of all the sublayers add up.
  Tensor output_projection(const std::string& name, Dim from) const {
    const double deviation = config.init_std / std::sqrt(static_cast<double>(2 * config.layers));
    return parameters.as(Role::Projection, parameters.normal(prefix + name + ".weight",
                                                             {{config.hidden}, from}, deviation));
  }
  Tensor norm_weight(const std::string& name, int64_t width) const {
    return parameters.constant(prefix + name + ".weight", {{width}}, 1);
  }

  Tensor linear(const std::string& name, Tensor x, Dim to) const {
    return ops::linear(x, projection(name, to, x.dim(1))).named(prefix + name);
  }
  Tensor output_linear(const std::string& name, Tensor x) const {
    return ops::linear(x, output_projection(name, x.dim(1))).named(prefix + name);
  }
  Tensor rms_norm(const std::string& name, Tensor x, int64_t width, double eps) const {
    return ops::rms_norm(x, norm_weight(name, width), static_cast<float>(eps)).named(prefix + name);
  }
};

}  // namespace braid::model
