#pragma once

#include "braid/base/range.h"
#include "braid/data/doubts.h"
#include "braid/data/find_files.h"

namespace braid::data {

struct TokenFile : FoundFile {
  /// How many tokens `head` and `tail` stand for, if the file has as many.
  static constexpr int64_t kEndTokens = 256;

  TokenLayout layout;
  bool has_index = false;  ///< Megatron's index, beside it, tells its documents.
  bool has_loss_mask = false;
  Doubt doubt;
  uint64_t head = 0, tail = 0;  ///< Hashes of the first and the last tokens.

  std::filesystem::path beside(const char* extension) const {
    return std::filesystem::path(path).replace_extension(extension);
  }
};

/// Reads the header, and a few kilobytes of the tokens.
TokenFile open_token_file(const FoundFile& found, Format format);

/// A few thousand tokens from all over `part` of the file, or all of a short part. They are not
/// checked against a vocabulary.
std::vector<int64_t> sample_tokens(const TokenFile& file, Range part);

/// The files' tokens, end to end. A document ends where the index says, or without one at `ids.eos`
/// and at the end of a text. Text and the shards of a tokenized folder may have any length, but
/// another file that is shorter than `least_tokens` is refused. At most `most_open` files stay
/// open.
std::shared_ptr<Corpus> join_files(std::vector<TokenFile> files, TokenIds ids,
                                   int64_t least_tokens = 1, size_t most_open = 1);

}  // namespace braid::data
