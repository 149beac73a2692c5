#pragma once

#include <vector>

#include "braid/base/rope.h"
#include "braid/hf/fields.h"

// RoPE's part of config.json, which all model types share.

namespace braid::hf {

/// Adds RoPE's keys to the model's others. `context_length` is its max_position_embeddings.
void read_rope(const nlohmann::json& saved, int64_t context_length, KeyValues& keys,
               std::vector<std::string>& warnings);

/// Writes the fields that both transformers 4 and 5 read.
void write_rope(const Rope& rope, const KeyValues& keys, nlohmann::json& saved);

}  // namespace braid::hf
