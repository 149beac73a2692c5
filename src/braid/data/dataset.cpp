#include "braid/data/dataset.h"

#include "braid/base/error.h"
#include "braid/base/random.h"

namespace braid::data {

Dataset::Dataset(std::shared_ptr<Corpus> corpus, Range part, SequenceOptions options,
                 const PackingCount& known)
    : corpus_(std::move(corpus)),
      part_(part),
      options_(options),
      packer_(options.packing == Packing::Whole
                  ? std::make_shared<DocumentPacker>(corpus_, part, options.seq_len)
                  : nullptr),
      count_(packer_             ? packer_->number_windows(known)
             : options.pads_tail ? ceil_div(part.size() - 1, options.seq_len)
                                 : (part.size() - 1) / options.seq_len) {
  if (count_ < 1) {
    throw InputError(
        "its {} tokens are too few: one sequence takes data.seq_len + 1 = {}; give more data, or a "
        "shorter data.seq_len",
        part.size(), options.seq_len + 1);
  }
}

Dataset Dataset::sample(int64_t count) const {
  Dataset few = *this;
  few.count_ = std::min(count, count_);
  if (bounds_.empty() || count >= count_) return few;
  const std::vector<int64_t> bounds =
      count < std::ssize(bounds_) - 1 ? std::vector<int64_t>{0, count_} : bounds_;
  const int64_t files = std::ssize(bounds) - 1;
  for (int64_t done = 1; done <= files; ++done) {
    const Range file{bounds[done - 1], bounds[done]};
    const int64_t due = done + (count - files) * (file.end - done) / (count_ - files);
    const int64_t share = due - std::ssize(few.picks_);
    for (int64_t i = 0; i < share; ++i)
      few.picks_.push_back(file.begin + (2 * i + 1) * file.size() / (2 * share));
  }
  return few;
}

void Dataset::spread_samples(const std::vector<int64_t>& file_starts) {
  bounds_ = {0};
  for (const int64_t start : file_starts) {
    const int64_t sequence =
        packer_ ? packer_->window_near(start) : ceil_div(start - part_.begin, options_.seq_len);
    if (sequence > bounds_.back() && sequence < count_) bounds_.push_back(sequence);
  }
  bounds_.push_back(count_);
}

void Dataset::read(Range places, Batch& batch) const {
  for (int64_t place = places.begin; place < places.end; ++place) read_sequence(place, batch);
}

std::vector<FilePart> Dataset::locate(int64_t place) const {
  std::vector<FilePart> parts;
  for (const Piece& piece : window_at(place))
    std::ranges::move(corpus_->locate(piece.tokens), std::back_inserter(parts));
  return parts;
}

Window Dataset::window_at(int64_t place) const {
  int64_t index = place % count_;
  if (const std::optional<uint64_t>& key = options_.shuffle_key)
    index = permute(hash(*key, place / count_), index, count_);
  if (is_spread()) index = picks_[index];
  if (packer_) return packer_->window(index);
  const int64_t length = options_.seq_len;
  return {Piece{intersect(Range{0, length + 1}.shifted(part_.begin + index * length), part_)}};
}

void Dataset::read_sequence(int64_t place, Batch& batch) const {
  const int64_t length = options_.seq_len;
  const Window window = window_at(place);
  // What the pieces leave is padding, in which each token is a document.
  std::vector<int32_t> tokens(length + 1);
  std::vector<uint8_t> counts(length + 1);
  std::vector<bool> begins_document(length + 2, true);
  int64_t at = 0;
  for (const auto& [part, continues] : window) {
    corpus_->read(part.begin, std::span(tokens).subspan(at, part.size()));
    std::ranges::copy(corpus_->loss_mask(part), counts.begin() + at);
    if (continues) counts[at] = 0;
    std::fill_n(begins_document.begin() + at + 1, part.size() - 1, false);
    if (options_.document_mask && !packer_) {
      for (const int64_t end : corpus_->document_ends(part))
        begins_document[at + end - part.begin + 1] = true;
    }
    at += part.size();
  }

  batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end() - 1);
  batch.targets.insert(batch.targets.end(), tokens.begin() + 1, tokens.end());
  const auto restarts = [&](int64_t i) { return options_.document_mask && begins_document[i]; };
  for (int32_t i = 0, position = 0; i < length; ++i, ++position) {
    if (restarts(i)) position = 0;
    batch.positions.push_back(position);
    batch.loss_mask.push_back(counts[i + 1] != 0 && !restarts(i + 1) ? 1 : 0);
  }
}

bool Dataset::has_counted_target(int64_t sequences) const {
  if (!corpus_->has_loss_mask() && !options_.document_mask && !packer_) return true;
  for (int64_t place = 0; place < std::min(sequences, count_); ++place) {
    Batch batch;
    read({place, place + 1}, batch);
    if (batch.counted() > 0) return true;
  }
  return false;
}

}  // namespace braid::data
