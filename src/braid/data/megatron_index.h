#pragma once

#include "braid/data/headers.h"

namespace braid::data {

/// The .idx file of Megatron's IndexedDataset. Only what is asked for is read, so the cost of an
/// index grows with the logarithm of its size. Any fault is an InputError that names the file.
class MegatronIndex {
 public:
  explicit MegatronIndex(FileBytes file);

  /// Of the .bin file.
  const TokenLayout& layout() const { return layout_; }

  /// The positions in `part` of the documents' last tokens, ascending.
  std::vector<int64_t> document_ends(Range part) const;

 private:
  std::vector<int64_t> read_table(int64_t table, Range entries) const;
  /// The position of each of these documents' first token.
  std::vector<int64_t> starts_of(Range documents) const;
  /// The first document that starts after `position`, or else the number of them.
  int64_t first_document_after(int64_t position) const;

  FileBytes file_;
  TokenLayout layout_;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;  // The entries of that table, which has one more for its end.
};

}  // namespace braid::data
