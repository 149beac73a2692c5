#pragma once

#include <string>

#include "braid/data/dataset.h"

namespace braid::data {

/// Which of several weighted sources each sequence of an endless series comes from. It has no
/// state: any place takes a few multiplications. Resumed runs rely on it, so it may never change.
///
/// The sources are the leaves of a Huffman tree. Of the first n sequences that reach a node, its
/// first child gets n times its share, rounded. A rounding moves a leaf by at most half the leaf's
/// share of that child, and towards the root the weights grow at least as Fibonacci's numbers do.
/// So a source is never further from its share than (1 + 1 + 1/2 + 1/3 + 1/5 + ...) / 2 < 1.7.
class BlendOrder {
 public:
  /// At least one weight must be positive.
  explicit BlendOrder(const std::vector<double>& weights);

  struct Draw {
    size_t source = 0;
    int64_t place = 0;  ///< In that source's own series.
  };
  Draw at(int64_t place) const;

  /// How many of the first `sequences` each source gives.
  std::vector<int64_t> counts(int64_t sequences) const;

 private:
  struct Node {
    uint64_t weight = 0;
    size_t first = 0, second = 0;
  };
  int64_t first_share(const Node& node, int64_t sequences) const;

  size_t sources_;
  std::vector<Node> nodes_;  // The sources, then each node after its children.
};

/// The training data: sources that each go through their own epochs.
class Blend {
 public:
  struct Source {
    std::string name;  ///< Empty for data.train.
    double weight = 0;
    Dataset dataset;
  };

  explicit Blend(std::vector<Source> sources);

  const std::vector<Source>& sources() const { return sources_; }
  const BlendOrder& order() const { return order_; }
  /// The sequences in one epoch of every source that has a weight.
  int64_t count() const;

  /// Appends the sequences at these places of the series.
  void read(Range places, Batch& batch) const;
  /// What those sequences read, sorted by file and offset. Parts that touch are joined.
  std::vector<FilePart> locate(Range places) const;

 private:
  std::vector<Source> sources_;
  BlendOrder order_;
};

}  // namespace braid::data
