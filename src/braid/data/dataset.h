#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "braid/data/packing.h"

namespace braid::data {

/// Sequences, one after another. Each field has an entry for every token.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;    ///< The token that follows.
  std::vector<int32_t> positions;  ///< Counted from the first token that this one may attend to.
  std::vector<float> loss_mask;    ///< 1 where the target counts, else 0.

  int64_t counted() const { return std::count(loss_mask.begin(), loss_mask.end(), 1.0F); }
};

enum class Packing : bool { Concat, Whole };

/// How a corpus becomes sequences.
struct SequenceOptions {
  int64_t seq_len = 0;
  Packing packing = Packing::Concat;
  bool document_mask = false;
  std::optional<uint64_t> shuffle_key;
  bool pads_tail = false;  ///< Packing::Concat keeps the tokens after the last full sequence.
};

/// An endless series of sequences from a part of a corpus. With S = `seq_len`, sequence k of
/// Packing::Concat is tokens k*S to k*S + S. Each epoch visits every sequence once: in order, or
/// with a `shuffle_key` in an order of that epoch's own.
class Dataset {
 public:
  /// A `known` count of the part saves Packing::Whole its pass over the documents.
  Dataset(std::shared_ptr<Corpus> corpus, Range part, SequenceOptions options,
          const PackingCount& known = {});

  /// The number of sequences in one epoch.
  int64_t count() const { return count_; }
  /// Null for Packing::Concat.
  const PackingCount* packing() const { return packer_ ? &packer_->total() : nullptr; }

  /// At most `count` sequences of an unshuffled epoch: the first ones, or after `spread_samples`,
  /// ones at even distances. Each file gets one, if `count` allows, and its share of the rest.
  Dataset sample(int64_t count) const;
  /// `file_starts` are positions in the corpus, in ascending order.
  void spread_samples(const std::vector<int64_t>& file_starts = {});
  /// Whether this is a sample that passes over some sequences.
  bool is_spread() const { return !picks_.empty(); }

  /// Appends the sequences at these places of the series.
  void read(Range places, Batch& batch) const;
  /// What the sequence at this place reads, its last target included.
  std::vector<FilePart> locate(int64_t place) const;

  /// Whether a target counts in any of the first `sequences`.
  bool has_counted_target(int64_t sequences) const;

 private:
  std::vector<Piece> window_at(int64_t place) const;
  void read_sequence(int64_t place, Batch& batch) const;

  std::shared_ptr<Corpus> corpus_;
  Range part_;
  SequenceOptions options_;
  std::shared_ptr<DocumentPacker> packer_;  // Null for Packing::Concat.
  int64_t count_;
  std::vector<int64_t> bounds_;  // If samples are spread: each file's first sequence, and the end.
  std::vector<int64_t> picks_;   // The sequences of a spread sample.
};

}  // namespace braid::data
