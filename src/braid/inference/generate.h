#pragma once

#include "braid/inference/saved_model.h"

namespace braid::inference {

struct Sampling {
  double temperature = 1;  ///< 0 always takes the likeliest token.
  int64_t top_k = 0;       ///< Only so many of the likeliest can be drawn. 0 for all.
  uint64_t seed = 0;
};

/// The token that `sampling` draws as its `index`th.
int32_t draw(const std::vector<float>& logits, const Sampling& sampling, int64_t index);

/// Continues a prompt of at least one token by `count`, each of which it passes to `take` at once.
/// The model sees the last data.seq_len tokens, and goes over all of them again for each new one.
void generate(const SavedModel& saved, std::vector<int32_t> prompt, int64_t count,
              const Sampling& sampling, const std::function<void(int32_t)>& take);

}  // namespace braid::inference
