#include "braid/comm/mpi/group.h"

#include <gtest/gtest.h>

#include "support/collectives.h"

namespace braid::test {
namespace {

const comm::mpi::Session* session = nullptr;

comm::Communicator connect() {
  return comm::Communicator(std::make_unique<comm::mpi::Group>(*session));
}

TEST(MpiGroup, RandomCollectives) {
  comm::Communicator communicator = connect();
  for (uint64_t seed = 0; seed < 60; ++seed) check_random_collectives(communicator, seed, 3000);
}

TEST(MpiGroup, CollectivesLargerThanTheStagingMemory) {
  comm::Communicator communicator(std::make_unique<comm::mpi::Group>(*session), 65536);
  for (uint64_t seed = 0; seed < 4; ++seed) check_random_collectives(communicator, seed, 50000);
}

TEST(MpiGroup, RanksThatDisagreeAllGetAnError) {
  comm::Communicator communicator = connect();
  check_disagreement(communicator);
}

}  // namespace
}  // namespace braid::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const braid::comm::mpi::Session session;
  braid::test::session = &session;
  return RUN_ALL_TESTS();
}
