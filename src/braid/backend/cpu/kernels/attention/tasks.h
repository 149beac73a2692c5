#pragma once

#include <algorithm>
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

/// Consecutive blocks of one key-value head of one sequence.
struct HeadTask {
  BlockedSequence sequence;
  int64_t kv_head;
  Range heads;  ///< The GQA group: the query heads that read `kv_head`.
  Range owned;  ///< The indices of the blocks whose results the task writes.

  std::span<const SequenceBlock> blocks(Range indices) const {
    return sequence.blocks.subspan(indices.begin, indices.size());
  }
  bool owns(const SequenceBlock& block) const {
    return owned.contains(&block - sequence.blocks.data());
  }
  /// The owned blocks, and the earlier ones whose keys their queries see.
  std::span<const SequenceBlock> key_blocks() const;
  /// The owned blocks, and the later ones up to the last whose queries see their keys.
  std::span<const SequenceBlock> query_blocks() const;
};

/// The matmuls on one block of queries and keys, for the owner of each.
struct BlockMatmuls {
  int64_t for_queries, for_keys;
};

/// Lays the blocks of all heads of all sequences end to end, and cuts them into shares of equal
/// work. So a thread gets whole heads, and parts of at most two more.
class HeadTasks {
 public:
  HeadTasks(const kernels::AttentionShape& shape, const kernels::Qkv& in,
            const kernels::View& positions, BlockMatmuls matmuls);

  int64_t work() const { return work_before_.back() * kv_heads_; }
  /// The tasks in a part of [0, work()).
  std::vector<HeadTask> in(Range share) const;

 private:
  BlockedSequence sequence(int64_t index) const { return {blocks_, index, positions_, most_keys_}; }

  int64_t sequences_, kv_heads_, group_, most_keys_;
  const int32_t* positions_;
  std::vector<SequenceBlock> blocks_;
  std::vector<int64_t> work_before_;  // For one head, by sequence and block, and then in all.
};

}  // namespace braid::cpu
