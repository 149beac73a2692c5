#pragma once

#include <string>
#include <vector>

#include "braid/base/shape.h"
#include "braid/model/model_config.h"
#include "braid/model/parameters.h"

namespace braid::model {

struct WeightInfo {
  std::string name;
  Shape shape;
  bool is_mixing = false;
  Role role = Role::Other;
};

/// The weights that the model has, in the order of their first use.
std::vector<WeightInfo> list_weights(const ModelConfig& config);

/// The model FLOPs of training on one token: three times those of the forward pass's matmuls.
double flops_per_token(const ModelConfig& config, int64_t seq_len);

}  // namespace braid::model
