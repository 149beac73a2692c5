#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "braid/kernels/attention.h"

// How attention cuts sequences into blocks, which keys a query sees, and how threads share the
// blocks. No result depends on which thread computes it.

namespace braid::cpu {

constexpr int64_t kBlock = 64;

/// Up to kBlock consecutive places of a sequence, all in one context shard.
struct SequenceBlock {
  Range places;
  bool has_queries;
  int64_t query_blocks_before;
  int64_t first_in_shard;  ///< The block's first row, within one sequence of its shard.
  int64_t shard_size;      ///< The tokens of one sequence in the shard.
  int64_t rows_before;     ///< The rows of the earlier shards in k and v.

  Range query_rows(int64_t sequence) const {
    return Range{0, places.size()}.shifted(sequence * shard_size + first_in_shard);
  }
  Range key_rows(int64_t sequence) const { return query_rows(sequence).shifted(rows_before); }
};

/// The blocks of one sequence, in all context shards, in the order of their places.
struct BlockedSequence {
  std::span<const SequenceBlock> blocks;
  int64_t index;
  const int32_t* positions;  ///< Of all sequences. May be null.
  int64_t most_keys;

  /// The place of the first key that query `i` of a block sees. It never falls from one query to
  /// the next.
  int64_t first_key(const SequenceBlock& queries, int64_t i = 0) const {
    const int64_t place = queries.places.begin + i;
    const int64_t earlier =
        positions == nullptr ? place : positions[queries.query_rows(index).begin + i];
    return place - std::clamp<int64_t>(earlier, 0, std::min(place, most_keys - 1));
  }

  /// The indices of the blocks whose keys some of `queries` see.
  Range seen_by(const SequenceBlock& queries) const;
};

/// The blocks of a micro-batch. Its `groups` are the key-value heads of all its sequences, each
/// with the query heads that read it.
struct BlockedBatch {
  int64_t seq_len, sequences, kv_heads, heads_in_group, most_keys;
  int64_t most_query_blocks;  ///< In a sequence. Like all the above, it ignores `shape.part`.
  const int32_t* positions;
  std::vector<SequenceBlock> blocks;

  BlockedBatch(const kernels::AttentionShape& shape, const kernels::Qkv& in,
               const kernels::View& all_positions = {});

  int64_t groups() const { return sequences * kv_heads; }
  BlockedSequence sequence_of(int64_t group) const {
    return {blocks, group / kv_heads, positions, most_keys};
  }
  int64_t kv_head_of(int64_t group) const { return group % kv_heads; }
  Range heads_of(int64_t group) const {
    return Range{0, heads_in_group}.shifted(kv_head_of(group) * heads_in_group);
  }
};

/// The most blocks along a tile's side.
constexpr int64_t kMostTileBlocks = 8;

/// A task of the backward pass: a square of one group's blocks of queries and keys. It adds to the
/// gradients of both in a slot of the workspace, and the tile on the diagonal does so last.
struct Tile {
  int64_t group, slot;
  Range queries, keys;  ///< Indices of blocks.
  bool is_first_for_keys;

  bool is_last() const { return queries == keys; }
};

/// How many groups are under way at once. Together they have one sequence's blocks, and a fixed
/// number for each thread.
int64_t gradient_slots(const BlockedBatch& batch, int threads);

/// Runs the tiles in which some query sees a key, on all threads. Two that add to the same sums run
/// in turn, the one further from the diagonal first. So a query's keys come in ascending order and
/// a key's queries in descending order, whatever the tiles' size.
void run_tiles(const BlockedBatch& batch, const std::function<void(const Tile&, int thread)>& body);

}  // namespace braid::cpu
