#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace braid::hf {

constexpr size_t kMostTokenizerBytes = size_t{64} << 20;

bool has_tokenizer(const std::filesystem::path& folder);

/// A tokenizer's tokens, each with its id.
struct Vocabulary {
  std::map<std::string, int64_t> learnt;
  std::map<std::string, int64_t> added;  ///< Matched whole, such as the special tokens.

  /// One more than the largest id of `learnt`, or of both. 0 if the form is one that Braid lacks.
  int64_t learnt_size() const;
  int64_t size() const;
};

/// Reads tokenizer.json, or else vocab.json or SentencePiece's tokenizer.model, and the added
/// tokens. Anything wrong is an InputError.
Vocabulary read_vocabulary(const std::filesystem::path& folder);

/// Describes the first id that stands for another token in each, or returns nothing. One tokenizer
/// may have more tokens than the other.
std::optional<std::string> first_difference(const Vocabulary& one, const Vocabulary& other);

}  // namespace braid::hf
