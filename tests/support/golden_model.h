#pragma once

#include "support/golden.h"

namespace braid::test {

inline const std::vector<std::string> kGoldenModels{
    "llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "deepseek_v3", "deepseek_v3-skewed"};

/// A Hugging Face folder, with the steps in transformers that tests/interop/models.py recorded.
class GoldenModel {
 public:
  struct Layout {
    int ranks;
    Words flags;
  };

  explicit GoldenModel(const std::string& name);

  bool has_experts() const { return has_experts_; }
  /// Trains with ranks that are threads.
  void expect_same_steps(const Layout& layout) const;

 private:
  fs::path folder_;
  Arrays weights_;
  bool has_experts_ = false;
};

}  // namespace braid::test
