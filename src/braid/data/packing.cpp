#include "braid/data/packing.h"

#include <algorithm>

#include "braid/base/error.h"

namespace braid::data {

std::vector<Window> pack_by_best_fit(std::vector<Piece> pieces, int64_t capacity) {
  std::ranges::stable_sort(pieces, std::greater(), [](const Piece& p) { return p.tokens.size(); });
  std::vector<Window> windows;
  std::multimap<int64_t, size_t> by_room;
  for (const Piece& piece : pieces) {
    auto best = by_room.lower_bound(piece.tokens.size());
    if (best == by_room.end()) {
      best = by_room.emplace(capacity, windows.size());
      windows.emplace_back();
    }
    auto entry = by_room.extract(best);
    windows[entry.mapped()].push_back(piece);
    entry.key() -= piece.tokens.size();
    by_room.insert(std::move(entry));
  }
  for (Window& window : windows)
    std::ranges::sort(window, {}, [](const Piece& piece) { return piece.tokens.begin; });
  std::ranges::sort(windows, {}, [](const Window& window) { return window[0].tokens.begin; });
  return windows;
}

DocumentPacker::DocumentPacker(std::shared_ptr<Corpus> corpus, Range part, int64_t seq_len)
    : corpus_(std::move(corpus)), seq_len_(seq_len) {
  constexpr int64_t kBlockWindows = 256;
  for (Piece block{part}; !block.tokens.empty();) {
    block.tokens.end = std::min(part.end, block.tokens.begin + kBlockWindows * seq_len + 1);
    const std::vector<int64_t> ends = corpus_->document_ends(block.tokens);
    const bool is_last = block.tokens.end == part.end;
    if (!is_last && !ends.empty()) block.tokens.end = ends.back() + 1;
    blocks_.push_back({block, count_});
    count_ += std::ssize(pack(block, ends));
    const bool is_cut = !is_last && ends.empty();
    block = {{block.tokens.end - (is_cut ? 1 : 0), part.end}, is_cut};
  }
}

std::vector<Window> DocumentPacker::pack(Piece block,
                                         const std::vector<int64_t>& document_ends) const {
  std::vector<Piece> pieces;
  Piece next = block;
  const auto add_up_to = [&](int64_t end) {
    for (; end - next.tokens.begin > seq_len_ + 1; next = {{next.tokens.begin + seq_len_}, true})
      pieces.push_back({{next.tokens.begin, next.tokens.begin + seq_len_ + 1}, next.continues});
    if (next.tokens.begin < end) pieces.push_back({{next.tokens.begin, end}, next.continues});
    next = {{end}};
  };
  for (const int64_t last : document_ends) add_up_to(last + 1);
  add_up_to(block.tokens.end);
  return pack_by_best_fit(std::move(pieces), seq_len_ + 1);
}

Window DocumentPacker::window(int64_t index) {
  constexpr size_t kMostCachedPieces = size_t{1} << 20;
  const Block& block = std::ranges::upper_bound(blocks_, index, {}, &Block::first_window)[-1];
  const std::lock_guard lock(mutex_);
  if (!cache_.contains(block.first_window)) {
    if (cached_pieces_ > kMostCachedPieces) {
      cache_.clear();
      cached_pieces_ = 0;
    }
    std::vector<Window> windows = pack(block.piece, corpus_->document_ends(block.piece.tokens));
    for (const Window& window : windows) cached_pieces_ += window.size();
    cache_[block.first_window] = std::move(windows);
  }
  const std::vector<Window>& windows = cache_[block.first_window];
  if (index - block.first_window >= std::ssize(windows))
    throw InputError("the data's documents have changed since the run began");
  return windows[index - block.first_window];
}

int64_t DocumentPacker::window_near(int64_t position) const {
  const auto after = std::ranges::upper_bound(
      blocks_, position, {}, [](const Block& block) { return block.piece.tokens.begin; });
  return after == blocks_.begin() ? 0 : after[-1].first_window;
}

int64_t document_start(Corpus& corpus, int64_t position, int64_t reach) {
  const std::vector<int64_t> ends =
      corpus.document_ends({std::max<int64_t>(position - reach - 1, 0), position});
  return ends.empty() ? position : ends.back() + 1;
}

}  // namespace braid::data
