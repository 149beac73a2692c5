#pragma once

#include <algorithm>

#include "braid/backend/cuda/kernels/simt.h"
#include "braid/kernels/attention.h"

// Which keys a query sees, and in which rows both lie. No other file of attention knows either.
//
// A sequence is one chunk, or under context parallelism two zigzag chunks for each ContextShard.
// The rows of a chunk are consecutive, and a tile never leaves its chunk, so any tile may be
// ragged.

namespace braid::cuda::attention {

/// Consecutive positions of one sequence, in consecutive rows.
struct TokenTile {
  int sequence = 0;
  int position = 0;
  int count = 0;
  int row = 0;

  BRAID_DEVICE bool empty() const { return count <= 0; }
  BRAID_DEVICE int end() const { return position + count; }
  BRAID_DEVICE TokenTile from(int first) const {
    return {sequence, position + first, count - first, row + first};
  }
  /// At most `size` of its tokens, from the `first` on.
  BRAID_DEVICE TokenTile slice(int first, int size) const {
    return {sequence, position + first, std::min(count - first, size), row + first};
  }
};

/// How many keys before its own a query may see: those of its document and its window.
class Reach {
 public:
  Reach(const kernels::AttentionShape& shape, const int32_t* positions)
      : positions_(positions), most_(static_cast<int>(shape.most_keys() - 1)) {}

  BRAID_DEVICE int of_row(int64_t row) const {
    return positions_ == nullptr ? most_ : std::min(std::max(positions_[row], 0), most_);
  }
  /// The position of the first key that a query sees, which never falls from one query to the next.
  /// Padding, and so all of an empty slice, goes by the last query before it.
  BRAID_DEVICE int first_key(const TokenTile& queries, int query) const {
    query = std::min(query, queries.count - 1);
    return std::max(queries.position + query - of_row(queries.row + query), 0);
  }

 private:
  const int32_t* positions_;
  int most_;
};

/// The positions before which a tile's first query, and its last, see no key.
struct Horizon {
  int of_first, of_last;

  BRAID_DEVICE Horizon(int first, int last) : of_first(first), of_last(last) {}
  BRAID_DEVICE Horizon(const Reach& reach, const TokenTile& queries)
      : Horizon(reach.first_key(queries, 0), reach.first_key(queries, queries.count - 1)) {}
};

/// `sees` and `sees_all` are about the causal mask alone. `query` and `key` count from their tiles'
/// starts. No query sees the padding after the keys.
BRAID_DEVICE bool sees(const TokenTile& queries, int query, const TokenTile& keys, int key) {
  return key < keys.count && key - query <= queries.position - keys.position;
}
BRAID_DEVICE bool sees_any(const TokenTile& queries, const Horizon& horizon,
                           const TokenTile& keys) {
  return !queries.empty() && !keys.empty() && keys.position < queries.end() &&
         horizon.of_first < keys.end();
}
/// Whether keys that are padded to `size` need no mask.
BRAID_DEVICE bool sees_all(const TokenTile& queries, const TokenTile& keys, int size) {
  return keys.count == size && keys.end() <= queries.position + 1;
}

/// Cuts the queries and the keys into tiles of at most `size` tokens.
class Sequences {
 public:
  Sequences(const kernels::AttentionShape& shape, int64_t key_rows)
      : count_(static_cast<int>(key_rows / shape.seq_len)),
        length_(static_cast<int>(shape.seq_len)),
        shard_(static_cast<int>(shape.part.index)),
        chunks_(shape.part.count == 1 ? 1 : 2 * static_cast<int>(shape.part.count)),
        chunk_size_(length_ / chunks_),
        longer_chunks_(length_ % chunks_),
        longer_end_(start(longer_chunks_)) {}

  int count() const { return count_; }

  /// The tiles that blocks own, numbered from the least work to the most. Some may be empty.
  int query_tiles(int size) const { return std::min(chunks_, 2) * tiles_in_chunk(size); }
  int key_tiles(int size) const { return chunks_ * tiles_in_chunk(size); }

  BRAID_DEVICE TokenTile query_tile(int sequence, int index, int size) const {
    const int tiles = tiles_in_chunk(size);
    return query_chunk(sequence, index < tiles ? shard_ : mirror(shard_))
        .slice(index % tiles * size, size);
  }
  BRAID_DEVICE TokenTile key_tile(int sequence, int index, int size) const {
    const int tiles = tiles_in_chunk(size);
    return key_chunk(sequence, mirror(index / tiles))
        .slice((tiles - 1 - index % tiles) * size, size);
  }

  /// The next keys that some of `queries` see, from position `from` on. Empty if there are none.
  BRAID_DEVICE TokenTile keys_seen_by(const TokenTile& queries, int from, int size) const {
    if (from >= queries.end()) return {};
    const TokenTile chunk = key_chunk(queries.sequence, chunk_at(from));
    return chunk.slice(from - chunk.position, std::min(size, queries.end() - from));
  }

  /// The next queries of a sequence, from position `from` on. Empty if there are none.
  BRAID_DEVICE TokenTile queries_from(int sequence, int from, int size) const {
    const TokenTile chunk =
        query_chunk(sequence, from < start(shard_ + 1) ? shard_ : mirror(shard_));
    return chunk.slice(std::max(from - chunk.position, 0), size);
  }

  /// The next queries that see some of `keys`, from position `from` on. Empty if there are none.
  BRAID_DEVICE TokenTile queries_seeing(const TokenTile& keys, const Reach& reach, int from,
                                        int size) const {
    const TokenTile queries = queries_from(keys.sequence, std::max(from, keys.position), size);
    return queries.empty() || reach.first_key(queries, 0) < keys.end() ? queries : TokenTile{};
  }

 private:
  constexpr int tiles_in_chunk(int size) const { return (start(1) + size - 1) / size; }
  /// A chunk's first position, as `split` cuts a sequence.
  constexpr int start(int chunk) const {
    return chunk * chunk_size_ + std::min(chunk, longer_chunks_);
  }
  BRAID_DEVICE int size_of_chunk(int chunk) const {
    return chunk_size_ + (chunk < longer_chunks_ ? 1 : 0);
  }
  /// The other chunk of the same shard.
  BRAID_DEVICE int mirror(int chunk) const { return chunks_ - 1 - chunk; }

  BRAID_DEVICE int chunk_at(int position) const {
    if (chunks_ == 1) return 0;
    return position < longer_end_ ? position / (chunk_size_ + 1)
                                  : (position - longer_chunks_) / chunk_size_;
  }

  /// A chunk as a tile, with rows that count from the start of the chunk's shard.
  BRAID_DEVICE TokenTile query_chunk(int sequence, int chunk) const {
    if (chunks_ == 1) return {sequence, 0, length_, sequence * length_};
    const int size = size_of_chunk(chunk);
    const int other = size_of_chunk(mirror(chunk));
    return {sequence, start(chunk), size,
            sequence * (size + other) + (chunk > mirror(chunk) ? other : 0)};
  }
  BRAID_DEVICE TokenTile key_chunk(int sequence, int chunk) const {
    TokenTile tile = query_chunk(sequence, chunk);
    if (chunks_ == 1) return tile;
    const int shard = std::min(chunk, mirror(chunk));
    tile.row += count_ * (start(shard) + length_ - start(chunks_ - shard));
    return tile;
  }

  int count_;
  int length_;
  int shard_;
  int chunks_;
  int chunk_size_;
  int longer_chunks_;  // The count of the first chunks, which have one more token.
  int longer_end_;
};

}  // namespace braid::cuda::attention
