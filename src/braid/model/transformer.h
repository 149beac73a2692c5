#pragma once

#include "braid/model/config.h"
#include "braid/model/parameters.h"

namespace braid::model {

/// Adds the forward pass of a Llama decoder over `tokens`, which are whole sequences of `seq_len`.
/// Returns each token's loss at predicting its entry of `targets`.
graph::Tensor token_losses(const Config& config, Parameters& parameters, graph::Tensor tokens,
                           graph::Tensor targets, int64_t seq_len);

}  // namespace braid::model
