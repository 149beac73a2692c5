#pragma once

#include "braid/model/model_config.h"
#include "braid/model/residual.h"

namespace braid::model {

/// The form `dhc`: the dynamic Hyper-Connections of arXiv 2409.19606.
std::unique_ptr<Residual> start_dhc(const ModelConfig& config, Parameters& parameters,
                                    graph::Tensor embedded);

}  // namespace braid::model
