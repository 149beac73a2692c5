#include <numeric>

#include "braid/parallel/micro_batch_assignment.h"
#include "braid/parallel/pipeline_parallel.h"
#include "support/checks.h"

namespace braid::test {
namespace {

using parallel::GroupKind;
using parallel::MicroBatchAssignment;

TEST(MicroBatchAssignment, CoversTheBatchOnceInEqualCountsAndFewerSequencesFitToo) {
  Draws draws(1);
  for (int trial = 0; trial < 1000; ++trial) {
    const int64_t sequences = draws.between(1, 40);
    const int64_t limit = draws.between(1, 9);
    std::vector<double> shares(draws.between(1, 9), 1);
    for (double& share : shares)
      share = trial % 4 < 2 ? 1 : 0.1 * static_cast<double>(draws.between(1, 30));
    const auto cut = static_cast<MicroBatchAssignment::Cut>(trial % 2);
    const MicroBatchAssignment assignment(sequences, limit, shares, cut);
    EXPECT_LE(assignment.largest(), limit);
    std::vector<int> visits(sequences);
    for (int rank = 0; rank < std::ssize(shares); ++rank) {
      EXPECT_EQ(assignment.micro_batches(rank).size(), assignment.count());
      int64_t total = 0;
      for (const Range range : assignment.micro_batches(rank)) {
        EXPECT_LE(range.size(), assignment.largest());
        for (int64_t i = range.begin; i < range.end; ++i, ++total) ++visits.at(i);
      }
      EXPECT_EQ(total, assignment.sequences(rank));
    }
    EXPECT_THAT(visits, testing::Each(1));
    EXPECT_LE(MicroBatchAssignment(draws.between(1, sequences), assignment.largest(), shares, cut)
                  .count(),
              assignment.count());
  }
}

TEST(MicroBatchAssignment, FollowsTheShares) {
  const MicroBatchAssignment assignment(14, 4, {2, 1, 0.5}, MicroBatchAssignment::Cut::ForRanks);
  EXPECT_THAT(
      (std::vector{assignment.sequences(0), assignment.sequences(1), assignment.sequences(2)}),
      ElementsAre(8, 4, 2));
  EXPECT_THAT(assignment.micro_batches(2), ElementsAre(Range{12, 13}, Range{13, 14}));
}

TEST(DeviceMesh, EveryMemberOfAGroupSeesTheSameGroup) {
  Draws draws(2);
  for (int trial = 0; trial < 60; ++trial) {
    const parallel::Options options{draws.between(1, 3), draws.between(1, 2), draws.between(1, 4),
                                    draws.between(1, 2), draws.between(0, 1)};
    const parallel::DeviceMesh mesh(
        options, static_cast<int>(options.model_ranks() * options.replicate * draws.between(1, 2)));
    for (int rank = 0; rank < mesh.ranks(); ++rank) {
      EXPECT_EQ(mesh.rank_at(mesh.place(rank)), rank);
      for (size_t index = 0; index < parallel::kGroupKinds; ++index) {
        const auto kind = static_cast<GroupKind>(index);
        const std::vector<int> members = mesh.members(kind, rank);
        ASSERT_EQ(members.size(), mesh.process_group(kind, rank).size);
        EXPECT_EQ(members[mesh.process_group(kind, rank).rank], rank);
        EXPECT_EQ(mesh.members(kind, members.back()), members);
        EXPECT_EQ(members.front() / mesh.span(kind), members.back() / mesh.span(kind));
      }
    }
    EXPECT_EQ(mesh.span(GroupKind::Tensor), options.tensor);
  }
}

TEST(Options, AnImpossibleLayoutIsRefusedWithTheNearest) {
  const auto refusal = [](const parallel::Options& options, int ranks) {
    return error_of([&] { check_possible(options, ranks, 9); });
  };
  EXPECT_THAT(
      refusal({.tensor = 4}, 6),
      AllOf(HasSubstr("Use 4 or 8 ranks"),
            HasSubstr("add --parallel.tensor=3, or --parallel.tensor=6, or --parallel.tensor=2")));
  EXPECT_THAT(refusal({.pipeline = 12}, 12),
              AllOf(HasSubstr("only 9 sublayers"), HasSubstr("add --parallel.pipeline=6,")));
  EXPECT_THAT(
      refusal({.pipeline = 4, .schedule = parallel::Schedule::Interleaved, .chunks = 3}, 4),
      AllOf(HasSubstr("parallel.chunks is 4 x 3"), HasSubstr("add --parallel.pipeline=2,")));
  EXPECT_THAT(refusal({.replicate = 3}, 4),
              HasSubstr("add --parallel.replicate=4, or --parallel.replicate=2"));
  EXPECT_THAT(refusal({.shares = {1, 2}}, 3),
              AllOf(HasSubstr("Use 2 ranks"), HasSubstr("add --parallel.shares='',")));
}

TEST(Stages, TheCostliestCostsAsLittleAsItCan) {
  Draws draws(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> costs(draws.between(1, 9));
    for (double& cost : costs) cost = static_cast<double>(draws.between(1, 20));
    const int stages = static_cast<int>(draws.between(1, std::ssize(costs)));
    const auto costliest = [&](unsigned firsts) {
      double most = 0;
      double stage = 0;
      for (size_t i = 0; i < costs.size(); ++i) {
        stage = ((firsts >> i & 1U) != 0 ? 0 : stage) + costs[i];
        most = std::max(most, stage);
      }
      return most;
    };
    unsigned chosen = 0;
    for (const int first : parallel::balance_stages(costs, stages)) chosen |= 1U << first;
    ASSERT_EQ(std::popcount(chosen), stages);
    for (unsigned other = 1; other < 1U << costs.size(); other += 2) {
      EXPECT_TRUE(std::popcount(other) != stages || costliest(chosen) <= costliest(other));
    }
  }
}

TEST(ContextShard, CoversEachPositionOnceAndSharesCausalWorkEvenly) {
  for (const int64_t seq_len : {1, 5, 13, 1000}) {
    for (int64_t count = 1; count <= 7; ++count) {
      std::vector<int> visits(seq_len);
      for (ContextShard part{0, count}; part.index < count; ++part.index) {
        int64_t keys = 0;
        for (int64_t row = 0; row < part.size(seq_len); ++row) {
          ++visits.at(part.position(seq_len, row));
          keys += part.position(seq_len, row) + 1;
        }
        EXPECT_NEAR(keys, seq_len * (seq_len + 1.0) / 2 / count, 2.0 * seq_len);
      }
      EXPECT_THAT(visits, testing::Each(1));
    }
  }
}

}  // namespace
}  // namespace braid::test
