#pragma once

#include <functional>
#include <vector>

#include "braid/inference/saved_model.h"

namespace braid::inference {

struct Sampling {
  double temperature = 1;  ///< 0 is greedy decoding.
  int64_t top_k = 0;       ///< Only the k likeliest tokens can be drawn; 0 allows all.
  uint64_t seed = 0;
};

/// Samples token number `index` of a generation from its `logits`.
int32_t sample_token(const std::vector<float>& logits, const Sampling& sampling, int64_t index);

/// Continues a prompt of at least one token by up to `count` tokens. Each goes to `take` at once,
/// which returns whether to go on. Each is predicted from the last data.seq_len tokens alone.
void generate(const SavedModel& saved, const std::vector<int32_t>& prompt, int64_t count,
              const Sampling& sampling, const std::function<bool(int32_t)>& take);

}  // namespace braid::inference
