#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braid/base/range.h"

namespace braid::data {

/// Consecutive tokens of one file, counted from the file's first token.
struct FilePart {
  std::string path;
  Range tokens;
};

/// One long sequence of tokens, which documents divide. Threads may read at once.
class Corpus {
 public:
  virtual ~Corpus() = default;
  virtual int64_t size() const = 0;
  /// Fills `tokens` from position `first` on. A token outside the vocabulary is an InputError that
  /// names its file and offset.
  virtual void read(int64_t first, std::span<int32_t> tokens) = 0;

  /// The positions in `part` of the documents' last tokens, ascending.
  virtual std::vector<int64_t> document_ends(Range part) = 0;

  /// Where the tokens of `part` come from.
  virtual std::vector<FilePart> locate(Range part) = 0;

  virtual bool has_loss_mask() const { return false; }
  /// For each token of `part`: 1 if it counts as a target, else 0.
  virtual std::vector<uint8_t> loss_mask(Range part) {
    return std::vector<uint8_t>(part.size(), 1);
  }

 protected:
  /// Appends the positions in `part` that hold `token`.
  void find_token(int64_t token, Range part, std::vector<int64_t>& positions);
};

enum class Format : uint8_t { Auto, Text, U16, U32, Llmc, Megatron, Npy };

/// What a corpus needs to know of the tokens.
struct TokenIds {
  int64_t vocab = 0;
  std::optional<int64_t> eos;  ///< Ends a document, where no index does.
};

/// Uniformly random tokens.
std::shared_ptr<Corpus> open_synthetic(uint64_t key, int64_t size, TokenIds ids);

/// A hash of the size and of a bounded sample of the tokens, which are thereby checked.
uint64_t fingerprint(Corpus& corpus);

}  // namespace braid::data
