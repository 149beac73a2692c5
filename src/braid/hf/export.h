#pragma once

#include <functional>

#include "braid/checkpoint/weights.h"
#include "braid/hf/config_json.h"
#include "braid/hf/tokenizer.h"

namespace braid::hf {

struct ExportOptions {
  DType dtype = DType::F32;         ///< Mixing weights and the routers' biases stay f32.
  std::filesystem::path tokenizer;  ///< A folder whose tokenizer to include, or empty.
  bool is_trained_with_tokenizer = false;
  std::filesystem::path ancestor;    ///< The Hugging Face folder that the model began as, or empty.
  std::function<void()> check_stop;  ///< Called before each weight. It may throw.
  int64_t shard_bytes = 5'000'000'000;
};

struct Exported {
  std::string model_type;
  bool has_own_code = false;  ///< Whether transformers needs trust_remote_code.
  std::vector<std::string> warnings;
};

/// Writes a Hugging Face folder, whole or not at all. `folder` must be absent or empty.
Exported export_model(const ModelDescription& description, const checkpoint::Weights& weights,
                      const std::filesystem::path& folder, const ExportOptions& options);

}  // namespace braid::hf
