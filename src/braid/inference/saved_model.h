#pragma once

#include <optional>

#include "braid/checkpoint/weights.h"
#include "braid/config/config.h"
#include "braid/data/content.h"
#include "braid/hf/weights.h"

namespace braid::inference {

/// A checkpoint or a Hugging Face folder, and the config of its model.
class SavedModel {
 public:
  /// `path` may also be a run's folder. `flags` override the saved config. The keys that suited the
  /// machine that trained, such as train.device, start from their defaults. A Hugging Face model's
  /// data.seq_len is by default its context length, or `longest` if that is less.
  SavedModel(const std::filesystem::path& path, const std::vector<Setting>& flags,
             int64_t longest = 1 << 24);

  /// Reads a whole weight.
  std::vector<float> read(const std::string& name, const Shape& shape) const;
  data::Content content_learnt() const;
  /// Whether text goes through `tokenizer`, and not in as bytes.
  bool tokenizes_text() const;

  std::optional<checkpoint::Weights> checkpoint;  ///< Empty for a Hugging Face folder.
  Config config;
  std::filesystem::path tokenizer;  ///< data.tokenizer, or the model's own, or empty.

 private:
  std::optional<hf::PretrainedWeights> pretrained_;
};

}  // namespace braid::inference
