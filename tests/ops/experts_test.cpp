#include "braid/ops/experts/exchange.h"
#include "support/checks.h"

namespace braid::test {
namespace {

TEST(Exchange, DeliversEachRowOnceAndNeverOverfillsARound) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    const auto ranks = static_cast<int>(draws.between(1, 6));
    const int64_t room = draws.between(1, 12);
    std::vector<int32_t> counts(static_cast<size_t>(ranks) * ranks);
    for (int32_t& count : counts)
      count = static_cast<int32_t>(draws.between(0, 1) * draws.between(0, 9));
    const auto at = [&](int rank) {
      graph::ProcessGroup group;
      group.rank = rank;
      group.size = ranks;
      return ops::Exchange({.group = group, .room = room}, counts);
    };
    const int64_t rounds = at(0).rounds();
    bool is_last_round_needed = rounds == 1;
    for (int rank = 0; rank < ranks; ++rank) {
      const ops::Exchange own = at(rank);
      ASSERT_EQ(own.rounds(), rounds);
      int64_t packed = 0;
      for (int destination = 0; destination < ranks; ++destination) {
        const int64_t end = packed + counts[rank * ranks + destination];
        for (int64_t round = 0; round < rounds; ++round) {
          const Range sent = own.sent({round, round + 1})[destination];
          ASSERT_EQ(sent.size(), at(destination).received(round)[rank].size());
          if (sent.empty()) continue;
          ASSERT_EQ(sent.begin, packed);
          packed = sent.end;
          is_last_round_needed |= round == rounds - 1;
        }
        ASSERT_EQ(packed, end);
      }
      for (int64_t round = 0; round < rounds; ++round) {
        int64_t filled = 0;
        for (const Range arrived : own.received(round)) {
          if (!arrived.empty()) {
            ASSERT_EQ(arrived.begin, filled);
          }
          filled += arrived.size();
        }
        ASSERT_LE(filled, room);
        ASSERT_EQ(own.received(round).back().end, filled);
      }
    }
    EXPECT_TRUE(is_last_round_needed);
  }
}

}  // namespace
}  // namespace braid::test
