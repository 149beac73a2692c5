#include <set>

#include "braid/parallel/device_mesh.h"
#include "support/checks.h"

namespace braid::test {
namespace {

using parallel::GroupKind;

TEST(ExpertGroups, AreNeighbouringDataRanksOfOnePlaceInTheModel) {
  const parallel::DeviceMesh mesh({.tensor = 2, .replicate = 2, .expert = 3}, 24);
  EXPECT_EQ(mesh.data(), 12);
  EXPECT_THAT(mesh.members(GroupKind::Expert, 9), ElementsAre(7, 9, 11));
  EXPECT_THAT(mesh.members(GroupKind::ExpertRounds, 9), ElementsAre(7, 9, 11));
  EXPECT_THAT(mesh.members(GroupKind::ExpertShard, 9), ElementsAre(3, 9));
  EXPECT_THAT(mesh.members(GroupKind::ExpertReplica, 9), ElementsAre(9, 21));
  EXPECT_THAT(mesh.members(GroupKind::Shard, 9), ElementsAre(1, 3, 5, 7, 9, 11));
  EXPECT_EQ(mesh.span(GroupKind::Expert), 6);
}

TEST(ExpertGroups, TheShardsAndReplicasOfAnExpertAreTheRanksThatHaveIt) {
  Draws draws(4);
  for (int trial = 0; trial < 60; ++trial) {
    const parallel::Options options{draws.between(1, 2), draws.between(1, 2), draws.between(1, 2),
                                    draws.between(1, 2), draws.between(0, 1), {},
                                    draws.between(2, 3)};
    const parallel::DeviceMesh mesh(
        options, static_cast<int>(options.model_ranks() * options.replicate * options.expert *
                                  draws.between(1, 2)));
    const auto experts_of = [&](int rank) {
      return std::tuple(mesh.process_group(GroupKind::Expert, rank).rank, mesh.place(rank).stage,
                        mesh.place(rank).tensor);
    };
    const auto rank = static_cast<int>(draws.between(0, mesh.ranks() - 1));
    std::multiset<int> reached, holders;
    for (const int shard : mesh.members(GroupKind::ExpertShard, rank)) {
      for (const int replica : mesh.members(GroupKind::ExpertReplica, shard))
        reached.insert(replica);
    }
    for (int other = 0; other < mesh.ranks(); ++other) {
      if (experts_of(other) == experts_of(rank)) holders.insert(other);
    }
    EXPECT_EQ(reached, holders);
    EXPECT_EQ(mesh.rank_at(mesh.place(rank)), rank);
  }
}

TEST(ExpertGroups, OneExpertRankNeedsNoCommunicatorOfItsOwn) {
  const parallel::DeviceMesh mesh({.replicate = 2}, 4);
  for (const GroupKind kind : {GroupKind::Expert, GroupKind::ExpertRounds, GroupKind::ExpertShard,
                               GroupKind::ExpertReplica})
    EXPECT_FALSE(mesh.uses(kind)) << name_of(kind);
}

TEST(ExpertGroups, MustDivideTheDataRanksOfAShardGroup) {
  const auto refusal = [](const parallel::Options& options, int ranks) {
    return error_of([&] { check_possible(options, ranks, 9); });
  };
  EXPECT_THAT(refusal({.expert = 4}, 6),
              AllOf(HasSubstr("parallel.expert is 4, which does not divide the 6 data-parallel"),
                    HasSubstr("Use 4 or 8 ranks"), HasSubstr("--parallel.expert=3")));
  EXPECT_THAT(refusal({.replicate = 2, .expert = 4}, 4),
              HasSubstr("the 2 data-parallel ranks in each group of parallel.replicate"));
  EXPECT_THAT(describe(parallel::Options{.expert = 2}, 4), HasSubstr("parallel.expert = 2"));
}

}  // namespace
}  // namespace braid::test
