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

/// Packs whole documents into windows. Only a document that is longer than a window is cut.
///
/// It packs blocks of 256 windows' tokens, each by itself, and keeps only their bounds and a cache,
/// so any window is soon found in little memory. Counting the windows takes one pass over the
/// documents' ends. Resumed runs rely on the result, so it may never change.
class DocumentPacker {
 public:
  DocumentPacker(std::shared_ptr<Corpus> corpus, Range part, int64_t seq_len);

  int64_t count() const { return count_; }
  Window window(int64_t index);
  /// The first window of the block that holds this position of the corpus.
  int64_t window_near(int64_t position) const;

 private:
  struct Block {
    Piece piece;
    int64_t first_window = 0;
  };

  std::vector<Window> pack(Piece block, const std::vector<int64_t>& document_ends) const;

  std::shared_ptr<Corpus> corpus_;
  int64_t seq_len_;
  std::vector<Block> blocks_;
  int64_t count_ = 0;
  std::mutex mutex_;
  std::map<int64_t, std::vector<Window>> cache_;  // By the block's first window.
  size_t cached_pieces_ = 0;
};

/// Where the document begins that holds `position`, if that is at most `reach` tokens earlier and
/// it is not the corpus's first; else `position`.
int64_t document_start(Corpus& corpus, int64_t position, int64_t reach);

}  // namespace braid::data
