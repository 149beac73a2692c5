#pragma once

#include "braid/hf/safetensors.h"

// The files that hold a folder's weights: model.safetensors, or shards and their index.

namespace braid::hf {

/// The safetensors files that transformers would load from the folder.
std::vector<std::filesystem::path> weight_files(const std::filesystem::path& folder);

/// Writes the tensors in their order, in shards of at most `shard_bytes`, or as one file if they
/// fit. A larger tensor is a shard by itself.
void write_weight_files(const std::filesystem::path& folder,
                        std::vector<safetensors::NewTensor> tensors, int64_t shard_bytes);

/// Whether `write_weight_files` has begun in the folder.
bool has_first_weight_file(const std::filesystem::path& folder);

}  // namespace braid::hf
