#pragma once

#include <filesystem>
#include <set>
#include <span>

#include "braid/checkpoint/format.h"
#include "braid/device/device.h"
#include "braid/hf/weight_files.h"

namespace braid::hf {

/// What Hugging Face calls one of Braid's weights.
std::string pretrained_name(const std::string& name);

bool is_router_bias(std::string_view name);

/// Whether the folder holds layers for multi-token prediction, which Braid leaves out.
bool holds_prediction_layers(const std::filesystem::path& folder);

/// Whether the folder holds both an embedding table and a head, and they differ. transformers then
/// does not tie them, whatever config.json says.
bool has_own_head(const std::filesystem::path& folder, int64_t vocab, int64_t hidden);

/// The safetensors of a Hugging Face folder, by Braid's names. Anything wrong is an InputError.
class PretrainedWeights {
 public:
  /// The folder must hold exactly the `wanted` weights, but for a router's bias that its type
  /// lacks, which is zero.
  PretrainedWeights(const std::filesystem::path& folder, const std::set<std::string>& wanted);

  /// Reads a box of a weight, which must have this shape.
  std::vector<float> read(const std::string& name, const Shape& shape, const Box& box) const;

 private:
  std::map<std::string, safetensors::StoredTensor, std::less<>> stored_;
  std::set<std::string> zeros_;
};

/// Reads shards of "params" from such a folder, on this rank alone.
void load_pretrained(const std::filesystem::path& folder, std::span<const checkpoint::Shard> shards,
                     Device& device);

}  // namespace braid::hf
