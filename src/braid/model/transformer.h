#pragma once

#include "braid/model/mlp.h"

namespace braid::ops {
class KvCache;
}

namespace braid::model {

struct Losses {
  graph::Tensor of_tokens;      ///< Each token's cross-entropy.
  graph::Tensor logsumexp;      ///< Of each token's logits.
  std::vector<Router> routers;  ///< One for each layer with experts.
};

/// Adds the forward pass of the decoder over `tokens`, each of which predicts its entry of
/// `targets`.
Losses token_losses(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                    graph::Tensor targets);

/// Adds the forward pass of `token_losses` as far as the logits [tokens, vocab], and returns them.
graph::Tensor token_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens);

/// Adds the forward pass over the next `tokens` of the sequence in `cache`, and returns the logits
/// [1, vocab] of the token that follows them.
graph::Tensor next_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                          ops::KvCache& cache);

}  // namespace braid::model
