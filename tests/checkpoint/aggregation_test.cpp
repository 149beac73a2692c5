#include "braid/checkpoint/aggregation.h"

#include <numeric>

#include "braid/device/pointer.h"
#include "support/checks.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

TEST(Aggregation, TurnsColumnsIntoFewBlocksOfWholeRowsAndLeavesLongRunsAlone) {
  constexpr int kRanks = 3;
  constexpr int64_t kRows = 4100, kWidth = 1001;
  std::atomic<int64_t> blocks = 0, rows = 0;
  on_thread_ranks(kRanks, [&](comm::Communicator& world) {
    const Range columns = split(kWidth, kRanks, world.rank());
    std::vector<checkpoint::Shard> shards{
        {"by rows", {{kRows}, {kWidth}}, {{split(kRows, kRanks, world.rank()), {0, kWidth}}}},
        {"by columns", {{kRows}, {kWidth}}, {{{0, 7}, columns}, {{7, kRows}, columns}}}};
    std::vector<float> own(kRows * columns.size());
    for (int64_t i = 0; i < std::ssize(own); ++i)
      own[i] = static_cast<float>(Box{{0, kRows}, columns}.index_in_whole(i, kWidth));
    shards[1].address = address_of(own.data());

    checkpoint::Aggregation aggregation(world, shards);
    EXPECT_FALSE(aggregation.covers(0));
    for (int64_t round = 0; round < aggregation.rounds(); ++round) {
      const std::optional<checkpoint::Piece> block = aggregation.assemble(round);
      if (!block) continue;
      std::vector<float> expected(block->box.rows.size() * kWidth);
      std::iota(expected.begin(), expected.end(),
                static_cast<float>(block->box.rows.begin * kWidth));
      EXPECT_TRUE(block->tensor == 1 && block->values == expected);
      ++blocks;
      rows += block->box.rows.size();
    }
  });
  EXPECT_EQ(blocks, 4);
  EXPECT_EQ(rows, kRows);
}

}  // namespace
}  // namespace braid::test
