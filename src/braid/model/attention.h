#pragma once

#include "braid/model/module.h"
#include "braid/model/tokens.h"
#include "braid/ops/kv_cache.h"

namespace braid::model {

/// The attention sublayers of one forward pass, which share a table of RoPE's rotations.
class Attention {
 public:
  using Tensor = graph::Tensor;

  /// `cache` is null, except in generation.
  Attention(const ModelConfig& config, const Tokens& tokens, ops::KvCache* cache);

  Tensor operator()(const Module& self, int layer, Tensor x) const;

 private:
  struct Heads {
    Tensor q, k, v;
  };

  Heads grouped_query(const Module& self, Tensor x) const;
  Heads latent(const Module& self, Tensor x) const;

  Tokens tokens_;
  ops::KvCache* cache_;
  Tensor rope_table_;
};

}  // namespace braid::model
