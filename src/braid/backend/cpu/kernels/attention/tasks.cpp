#include "braid/backend/cpu/kernels/attention/tasks.h"

#include <numeric>

#include "braid/backend/cpu/kernels/access.h"

namespace braid::cpu {
namespace {

std::vector<SequenceBlock> blocks_of(const AttentionShape& shape, int64_t sequences) {
  std::vector<SequenceBlock> blocks;
  int64_t rows_before = 0;
  for (ContextShard shard{0, shape.part.count}; shard.index < shard.count; ++shard.index) {
    const int64_t size = shard.size(shape.seq_len);
    int64_t first = 0;
    for (const Range chunk : shard.positions(shape.seq_len)) {
      for_blocks(chunk, kBlock, [&](Range places) {
        blocks.push_back({places, shard.index == shape.part.index, first, size, rows_before});
        first += places.size();
      });
    }
    rows_before += sequences * size;
  }
  std::ranges::sort(blocks, {}, [](const SequenceBlock& block) { return block.places.begin; });
  return blocks;
}

}  // namespace

Range BlockedSequence::seen_by(const SequenceBlock& queries) const {
  const int64_t first = first_key(queries);
  const auto found = std::ranges::partition_point(
      blocks, [&](const SequenceBlock& keys) { return keys.places.end <= first; });
  return {found - blocks.begin(), &queries - blocks.data() + 1};
}

std::span<const SequenceBlock> HeadTask::key_blocks() const {
  Range indices = owned;
  for (const SequenceBlock& block : blocks(owned)) {
    if (block.has_queries) indices.begin = std::min(indices.begin, sequence.seen_by(block).begin);
  }
  return blocks(indices);
}

std::span<const SequenceBlock> HeadTask::query_blocks() const {
  Range indices = owned;
  for (int64_t later = owned.end; later < std::ssize(sequence.blocks); ++later) {
    const SequenceBlock& block = sequence.blocks[later];
    if (!block.has_queries) continue;
    if (sequence.seen_by(block).begin >= owned.end) break;
    indices.end = later + 1;
  }
  return blocks(indices);
}

HeadTasks::HeadTasks(const AttentionShape& shape, const Qkv& in, const View& positions,
                     BlockMatmuls matmuls)
    : sequences_(in.k.rows / shape.seq_len),
      kv_heads_(in.k.columns / shape.head_dim),
      group_(in.q.columns / in.k.columns),
      most_keys_(shape.most_keys()),
      positions_(row<int32_t>(positions)),
      blocks_(blocks_of(shape, sequences_)),
      work_before_(sequences_ * blocks_.size() + 1, 1) {
  // The unit of work is a matmul for one query head. Any block costs one, for its loads and stores.
  work_before_[0] = 0;
  for (int64_t index = 0; index < sequences_; ++index) {
    int64_t* work = &work_before_[index * blocks_.size() + 1];
    for (const SequenceBlock& queries : blocks_) {
      if (!queries.has_queries) continue;
      const Range seen = sequence(index).seen_by(queries);
      work[seen.end - 1] += group_ * matmuls.for_queries * seen.size();
      for (int64_t keys = seen.begin; keys < seen.end; ++keys)
        work[keys] += group_ * matmuls.for_keys;
    }
  }
  std::partial_sum(work_before_.begin(), work_before_.end(), work_before_.begin());
}

std::vector<HeadTask> HeadTasks::in(Range share) const {
  std::vector<HeadTask> tasks;
  const int64_t count = std::ssize(blocks_);
  for (int64_t index = 0; index < sequences_; ++index) {
    const int64_t* before = &work_before_[index * count];
    for (int64_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
      const int64_t start = before[0] * kv_heads_ + kv_head * (before[count] - before[0]);
      // A block belongs to the share in which its middle lies.
      const auto blocks_before = [&](int64_t cut) {
        int64_t block = 0;
        while (block < count && start + (before[block] + before[block + 1]) / 2 - before[0] < cut)
          ++block;
        return block;
      };
      if (start >= share.end || start + before[count] - before[0] <= share.begin) continue;
      const Range owned{blocks_before(share.begin), blocks_before(share.end)};
      if (owned.empty()) continue;
      tasks.push_back(
          {sequence(index), kv_head, {kv_head * group_, (kv_head + 1) * group_}, owned});
    }
  }
  return tasks;
}

}  // namespace braid::cpu
