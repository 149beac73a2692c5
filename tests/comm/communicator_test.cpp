#include "braid/comm/host.h"
#include "support/checks.h"
#include "support/collectives.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

TEST(Communicator, RandomCollectivesOnOneToSevenRanks) {
  for (int ranks = 1; ranks <= 7; ++ranks) {
    const auto body = [](comm::Communicator& communicator) {
      for (uint64_t seed = 0; seed < 40; ++seed) check_random_collectives(communicator, seed, 70);
    };
    on_thread_ranks(ranks, body);
    on_thread_ranks(ranks, body, 200);  // Several slices.
  }
}

TEST(Communicator, RanksThatDisagreeAllGetAnError) {
  for (int ranks = 2; ranks <= 7; ++ranks) on_thread_ranks(ranks, check_disagreement);
}

TEST(Communicator, EveryRankLearnsTheFirstFailure) {
  on_thread_ranks(5, [](comm::Communicator& communicator) {
    comm::agree(communicator, [] {});
    try {
      comm::agree(communicator, [&] {
        if (communicator.rank() == 2) throw InputError("bad token");
        if (communicator.rank() == 4) throw Error("full disk");
      });
      ADD_FAILURE() << "nothing was thrown";
    } catch (const comm::SharedError& error) {
      EXPECT_STREQ(error.what(), "bad token");
      EXPECT_EQ(error.status(), 2);
    }
  });
}

}  // namespace
}  // namespace braid::test
