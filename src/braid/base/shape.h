#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braid/base/range.h"

namespace braid {

/// What a dimension counts, so that a layout can split a model that it does not know.
enum class Axis : uint8_t {
  Other,
  Token,                  ///< The micro-batch's tokens in this rank's context shard.
  SequenceParallelToken,  ///< This tensor-parallel rank's shard of the Token axis.
  SequenceToken,          ///< The micro-batch's tokens, in whole sequences.
  Stream,
  QueryHead,  ///< Query heads, each one `unit` wide.
  KvHead,     ///< Key and value heads, each one `unit` wide.
  Ffn,
  Vocab
};

constexpr bool counts_tokens(Axis axis) {
  return axis == Axis::Token || axis == Axis::SequenceParallelToken || axis == Axis::SequenceToken;
}

constexpr bool counts_heads(Axis axis) { return axis == Axis::QueryHead || axis == Axis::KvHead; }

struct Dim {
  int64_t size = 0;
  Axis axis = Axis::Other;
  int64_t unit = 1;  ///< The dimension is split only at multiples of this.
};

using Shape = std::vector<Dim>;

/// Every tensor is also a row-major matrix: its first dimension by all the others.
int64_t rows_of(const Shape& shape);
int64_t columns_of(const Shape& shape);
inline int64_t size_of(const Shape& shape) { return rows_of(shape) * columns_of(shape); }
std::vector<int64_t> sizes_of(const Shape& shape);

/// Formats sizes as in "[3, 4]".
std::string describe(const std::vector<int64_t>& sizes);

/// A rectangle of a tensor's matrix.
struct Box {
  Range rows;
  Range columns;

  int64_t size() const { return rows.size() * columns.size(); }

  /// Where the box's `i`th element lies in a whole matrix that is `width` columns wide.
  int64_t index_in_whole(int64_t i, int64_t width) const {
    return (rows.begin + i / columns.size()) * width + columns.begin + i % columns.size();
  }
};

/// The at most three boxes that cover consecutive `elements` of a matrix, in order.
std::vector<Box> boxes_of(Range elements, int64_t width);

}  // namespace braid
