#pragma once

#include <map>
#include <mutex>

#include "braid/data/corpus.h"

namespace braid::data {

/// Consecutive tokens of a corpus, within one window.
struct Piece {
  Range tokens;
  bool continues = false;  ///< Its first token is the last of an earlier piece, and so no target.
};

/// The tokens of one sequence and the one that follows them: at most seq_len + 1.
using Window = std::vector<Piece>;

/// Best-fit decreasing: the longest piece goes first, into the fullest window that has room for it.
/// The windows, and the pieces of each, come in the order of the corpus.
std::vector<Window> pack_by_best_fit(std::vector<Piece> pieces, int64_t capacity);

/// What packing some consecutive blocks gives.
struct PackingCount {
  std::vector<int64_t> windows;  ///< For each block.
  int64_t documents = 0;
  int64_t cut = 0;      ///< The documents that are longer than a window.
  int64_t padding = 0;  ///< In tokens.

  void append(const PackingCount& later);
};

/// Packs whole documents into windows. Only a document that is longer than a window is cut.
///
/// It packs blocks of about 256 windows' tokens, each by itself, and keeps only their counts and a
/// cache, so any window is soon found in little memory. Resumed runs rely on the result, so it may
/// never change.
class DocumentPacker {
 public:
  DocumentPacker(std::shared_ptr<Corpus> corpus, Range part, int64_t seq_len)
      : corpus_(std::move(corpus)), part_(part), seq_len_(seq_len) {}

  int64_t blocks() const;
  /// Takes one pass over the ends of those blocks' documents.
  PackingCount count(Range blocks) const;

  /// Numbers the windows, for the methods below, and returns how many there are. It counts them
  /// unless `known` has every block.
  int64_t number_windows(const PackingCount& known);
  const PackingCount& total() const { return total_; }
  Window window(int64_t index);
  /// The first window of the block near this position of the corpus.
  int64_t window_near(int64_t position) const;

 private:
  /// Also appends the block to `count`.
  std::vector<Window> pack(int64_t block, PackingCount& count) const;

  std::shared_ptr<Corpus> corpus_;
  Range part_;
  int64_t seq_len_;
  PackingCount total_;
  std::vector<int64_t> first_windows_;  // Of each block, and then the number of windows.
  std::mutex mutex_;
  std::map<int64_t, std::vector<Window>> cache_;  // By block.
  size_t cached_pieces_ = 0;
};

/// Where the document begins that holds `position`, if that is at most `reach` tokens earlier and
/// it is not the corpus's first; else `position`.
int64_t document_start(Corpus& corpus, int64_t position, int64_t reach);

}  // namespace braid::data
