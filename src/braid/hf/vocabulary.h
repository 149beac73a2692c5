#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace braid::hf {

constexpr size_t kMostTokenizerBytes = size_t{64} << 20;

bool has_tokenizer(const std::filesystem::path& folder);

/// A tokenizer's tokens, each with its id, and what else tells it from another.
struct Vocabulary {
  std::map<std::string, int64_t> learnt;
  std::map<std::string, int64_t> added;  ///< Matched whole, such as the special tokens.

  std::string eos, chat_template;  ///< Empty if there is none.
  uint64_t merges = 0;             ///< A hash, or 0 without a tokenizer.json.
  std::string normalizer;          ///< As JSON.

  /// One more than the largest id of `learnt`, or of both. 0 if the form is one that Braid lacks.
  int64_t learnt_size() const;
  int64_t size() const;
  std::map<int64_t, std::string> by_id() const;
};

/// Reads tokenizer.json, or else vocab.json or SentencePiece's tokenizer.model, and the added
/// tokens. Anything wrong is an InputError.
Vocabulary read_vocabulary(const std::filesystem::path& folder);

}  // namespace braid::hf
