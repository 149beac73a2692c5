#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "braid/inference/upload_weights.h"

namespace braid::inference {

/// A model that reads one text piece by piece, in f32, with a KV cache. Its program has a Prefill
/// and a Decode segment, which share the weights and the cache. No activation passes from one to
/// the other, so they share the arena too.
class Decoder {
 public:
  /// Compiles for a text of up to `most_tokens`, whose first `prompt_tokens` come at once.
  Decoder(const Config& config, const ReadWeight& read, int64_t prompt_tokens, int64_t most_tokens);

  /// Appends the prompt, or after that one token, to the text, and returns the logits of the next
  /// token. The model sees the last data.seq_len tokens alone. Every key depends on where those
  /// begin, so in a longer text each token takes a prefill.
  std::vector<float> append(std::span<const int32_t> tokens);

  const executor::Program& program() const { return program_; }

 private:
  /// What one segment exchanges with the host.
  struct Phase {
    graph::Segment segment{};
    graph::ValueId ids{}, positions{}, logits{};
  };

  std::vector<float> run(const Phase& phase, Range positions);

  int64_t capacity_;
  std::vector<int32_t> seen_;  // The tokens in the cache.
  Phase prefill_, decode_;
  executor::Program program_;
  std::unique_ptr<backend::Backend> backend_;
  Pool pool_{backend_->device()};
  std::optional<executor::Executor> executor_;
};

}  // namespace braid::inference
