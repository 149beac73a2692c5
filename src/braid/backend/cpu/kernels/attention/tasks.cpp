#include "braid/backend/cpu/kernels/attention/tasks.h"

#include <array>
#include <atomic>

#include "braid/backend/cpu/kernels/access.h"
#include "braid/backend/cpu/threads.h"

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
        blocks.push_back({places, shard.index == shape.part.index, 0, first, size, rows_before});
        first += places.size();
      });
    }
    rows_before += sequences * size;
  }
  std::ranges::sort(blocks, {}, [](const SequenceBlock& block) { return block.places.begin; });
  int64_t query_blocks = 0;
  for (SequenceBlock& block : blocks) {
    block.query_blocks_before = query_blocks;
    query_blocks += block.has_queries ? 1 : 0;
  }
  return blocks;
}

bool sees_any(const BlockedSequence& sequence, Range queries, Range keys) {
  return std::ranges::any_of(sequence.blocks.subspan(queries.begin, queries.size()),
                             [&](const SequenceBlock& block) {
                               return block.has_queries && sequence.seen_by(block).begin < keys.end;
                             });
}

/// Lists the tiles of `slots` groups at a time, diagonal by diagonal. Tiles of one diagonal share
/// no sums, so neighbours in the list can run together.
std::vector<Tile> list_tiles(const BlockedBatch& batch, int64_t slots, int64_t side) {
  const int64_t blocks = std::ssize(batch.blocks), spans = ceil_div(blocks, side);
  const auto span = [&](int64_t i) { return intersect({i * side, (i + 1) * side}, {0, blocks}); };
  std::vector<Tile> tiles;
  for_blocks({0, batch.groups()}, slots, [&](Range groups) {
    std::vector<bool> has_begun(slots * spans);
    for (int64_t distance = spans - 1; distance >= 0; --distance) {
      for (int64_t i = 0; i < groups.size() * (spans - distance); ++i) {
        const int64_t slot = i % groups.size(), keys = i / groups.size();
        const Tile tile{groups.begin + slot, slot, span(keys + distance), span(keys),
                        !has_begun[slot * spans + keys]};
        if (distance > 0 && !sees_any(batch.sequence_of(tile.group), tile.queries, tile.keys))
          continue;
        has_begun[slot * spans + keys] = true;
        tiles.push_back(tile);
      }
    }
  });
  return tiles;
}

}  // namespace

Range BlockedSequence::seen_by(const SequenceBlock& queries) const {
  const int64_t first = first_key(queries);
  const auto found = std::ranges::partition_point(
      blocks, [&](const SequenceBlock& keys) { return keys.places.end <= first; });
  return {found - blocks.begin(), &queries - blocks.data() + 1};
}

BlockedBatch::BlockedBatch(const AttentionShape& shape, const Qkv& in, const View& all_positions)
    : seq_len(shape.seq_len),
      sequences(in.k.rows / shape.seq_len),
      kv_heads(in.k.columns / shape.head_dim),
      heads_in_group(in.q.columns / std::max<int64_t>(in.k.columns, 1)),
      most_keys(shape.most_keys()),
      // A shard has two chunks, and each may end in a short block.
      most_query_blocks(ceil_div(in.q.rows / std::max<int64_t>(sequences, 1), kBlock) + 1),
      positions(row<int32_t>(all_positions)),
      blocks(blocks_of(shape, sequences)) {}

int64_t gradient_slots(const BlockedBatch& batch, int threads) {
  constexpr int64_t kTilesForEachThread = 8;
  const int64_t spans = ceil_div(batch.seq_len, kMostTileBlocks * kBlock);
  return std::min(batch.groups(), ceil_div(kTilesForEachThread * threads, spans));
}

void run_tiles(const BlockedBatch& batch, const std::function<void(const Tile&, int)>& body) {
  const int threads = thread_count();
  const int64_t slots = gradient_slots(batch, threads), blocks = std::ssize(batch.blocks);
  // Large tiles pack their operands least often, but a diagonal must have several for each thread.
  const int64_t side = std::clamp<int64_t>(slots * blocks / 4 / threads, 1, kMostTileBlocks);
  const std::vector<Tile> tiles = list_tiles(batch, slots, side);

  // A tile's turn at some sums is the number of earlier tiles that add to them.
  const auto sums_of = [&](const Tile& tile) {
    return std::array{2 * (tile.slot * blocks + tile.queries.begin),
                      2 * (tile.slot * blocks + tile.keys.begin) + 1};
  };
  std::vector<int> listed(2 * slots * blocks);
  std::vector<std::array<int, 2>> turns;
  for (const Tile& tile : tiles) {
    const auto [of_queries, of_keys] = sums_of(tile);
    turns.push_back({listed[of_queries]++, listed[of_keys]++});
  }
  std::vector<std::atomic<int>> finished(listed.size());
  parallel_tasks(std::ssize(tiles), [&](int64_t task, int thread) {
    const auto sums = sums_of(tiles[task]);
    for (size_t i = 0; i < sums.size(); ++i) {
      std::atomic<int>& count = finished[sums[i]];
      for (int now = count; now != turns[task][i]; now = count) count.wait(now);
    }
    body(tiles[task], thread);
    for (const int64_t index : sums) {
      ++finished[index];
      finished[index].notify_all();
    }
  });
}

}  // namespace braid::cpu
