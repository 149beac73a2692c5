#include "braid/data/packing.h"

#include <algorithm>
#include <numeric>

#include "braid/base/error.h"

namespace braid::data {
namespace {

constexpr int64_t kBlockWindows = 256;
/// How far a block's bound moves back, at most, to the start of a document.
constexpr int64_t kBoundWindows = 16;

}  // namespace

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

void PackingCount::append(const PackingCount& later) {
  windows.insert(windows.end(), later.windows.begin(), later.windows.end());
  documents += later.documents;
  cut += later.cut;
  padding += later.padding;
}

int64_t DocumentPacker::blocks() const {
  return ceil_div(std::max<int64_t>(part_.size() - 1, 0), kBlockWindows * seq_len_);
}

std::vector<Window> DocumentPacker::pack(int64_t block, PackingCount& count) const {
  const int64_t capacity = seq_len_ + 1;
  const int64_t reach = kBoundWindows * seq_len_;
  const Range stretch =
      Range{0, kBlockWindows * seq_len_}.shifted(part_.begin + block * kBlockWindows * seq_len_);
  const bool is_last = block + 1 == blocks();
  const std::vector<int64_t> ends = corpus_->document_ends(
      {std::max(stretch.begin - reach, part_.begin), is_last ? part_.end : stretch.end});
  const auto own = std::ranges::lower_bound(ends, stretch.begin);
  Piece next = own == ends.begin() ? Piece{{stretch.begin}, block > 0} : Piece{{own[-1] + 1}};

  std::vector<Piece> pieces;
  const auto add_up_to = [&](int64_t end) {
    if (next.tokens.begin == end) return;
    if (!next.continues) ++count.documents;
    if (!next.continues && end - next.tokens.begin > capacity) ++count.cut;
    for (; end - next.tokens.begin > capacity; next = {{next.tokens.begin + seq_len_}, true})
      pieces.push_back({{next.tokens.begin, next.tokens.begin + capacity}, next.continues});
    pieces.push_back({{next.tokens.begin, end}, next.continues});
    next = {{end}};
  };
  for (auto last = own; last != ends.end(); ++last) add_up_to(*last + 1);
  if (is_last) {
    add_up_to(part_.end);
  } else if (ends.empty() || ends.back() < stretch.end - reach) {
    add_up_to(stretch.end + 1);  // The next block continues this document.
  }

  for (const Piece& piece : pieces) count.padding -= piece.tokens.size();
  std::vector<Window> windows = pack_by_best_fit(std::move(pieces), capacity);
  count.padding += count.windows.emplace_back(std::ssize(windows)) * capacity;
  return windows;
}

PackingCount DocumentPacker::count(Range blocks) const {
  PackingCount count;
  for (int64_t block = blocks.begin; block < blocks.end; ++block) pack(block, count);
  return count;
}

int64_t DocumentPacker::number_windows(const PackingCount& known) {
  total_ = std::ssize(known.windows) == blocks() ? known : count({0, blocks()});
  first_windows_ = {0};
  std::partial_sum(total_.windows.begin(), total_.windows.end(),
                   std::back_inserter(first_windows_));
  return first_windows_.back();
}

Window DocumentPacker::window(int64_t index) {
  constexpr size_t kMostCachedPieces = size_t{1} << 20;
  const int64_t block =
      std::ranges::upper_bound(first_windows_, index) - first_windows_.begin() - 1;
  const std::lock_guard lock(mutex_);
  if (!cache_.contains(block)) {
    if (cached_pieces_ > kMostCachedPieces) {
      cache_.clear();
      cached_pieces_ = 0;
    }
    PackingCount again;
    std::vector<Window> windows = pack(block, again);
    if (again.windows[0] != total_.windows[block])
      throw InputError("the data's documents have changed since the run began");
    for (const Window& window : windows) cached_pieces_ += window.size();
    cache_[block] = std::move(windows);
  }
  return cache_[block][index - first_windows_[block]];
}

int64_t DocumentPacker::window_near(int64_t position) const {
  const int64_t block = (position - part_.begin) / (kBlockWindows * seq_len_);
  return first_windows_[std::clamp<int64_t>(block, 0, blocks())];
}

int64_t document_start(Corpus& corpus, int64_t position, int64_t reach) {
  const std::vector<int64_t> ends =
      corpus.document_ends({std::max<int64_t>(position - reach - 1, 0), position});
  return ends.empty() ? position : ends.back() + 1;
}

}  // namespace braid::data
