#pragma once

#include "braid/model/model_config.h"
#include "braid/model/parameters.h"

namespace braid::ops {
class KvCache;
}

namespace braid::model {

/// A model's input: whole sequences of `seq_len`, one after another.
struct Tokens {
  graph::Tensor ids;
  int64_t seq_len = 0;
  /// Each token's position in its document, in i32. If absent, each sequence is one document.
  graph::Tensor positions{};
};

/// Adds the forward pass of a Llama decoder over `tokens`. Returns each token's loss at predicting
/// its entry of `targets`.
graph::Tensor token_losses(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                           graph::Tensor targets);

/// Adds the forward pass of `token_losses` as far as the logits [tokens, vocab], and returns them.
graph::Tensor token_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens);

/// Adds the forward pass over the next `tokens` of the sequence in `cache`, and returns the logits
/// [1, vocab] of the token that follows them.
graph::Tensor next_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                          ops::KvCache& cache);

}  // namespace braid::model
