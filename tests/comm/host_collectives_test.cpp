#include "braid/comm/collectives/host_collectives.h"

#include "braid/device/host_device.h"
#include "braid/device/pointer.h"
#include "support/checks.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

/// Parts of the given sizes, in a drawn order and with drawn gaps, and the length of their buffer.
std::pair<std::vector<Range>, int64_t> scattered_parts(Draws& draws, int ranks,
                                                       const std::function<int64_t(int)>& size) {
  std::vector<Range> parts(ranks);
  int64_t end = 0;
  for (int64_t i = 0, first = draws.between(0, ranks - 1); i < ranks; ++i) {
    const auto peer = static_cast<int>((first + i) % ranks);
    const int64_t begin = end + draws.between(0, 2);
    parts[peer] = {begin, end = begin + size(peer)};
  }
  return {parts, end};
}

/// A third of the blocks are empty, and with seed 0 all are.
void check_all_to_all(comm::Collectives& group, int rank, int ranks, uint64_t seed) {
  const auto count = [=](int sender, int receiver) -> int64_t {
    Draws draws(hash(seed, sender * ranks + receiver));
    return seed == 0 || draws.between(0, 2) == 0 ? 0 : draws.between(1, seed % 2 == 0 ? 9 : 900);
  };
  const auto element = [](int sender, int receiver, int64_t i) {
    return static_cast<int32_t>(100 * i + int64_t{10} * sender + receiver);
  };
  Draws draws(hash(seed, 100 + rank));
  const auto sent = scattered_parts(draws, ranks, [&](int peer) { return count(rank, peer); });
  const auto coming = scattered_parts(draws, ranks, [&](int peer) { return count(peer, rank); });
  std::vector<int32_t> input(sent.second, -1), output(coming.second, -2), wanted = output;
  int64_t bytes = group.sent_bytes();
  for (int peer = 0; peer < ranks; ++peer) {
    for (int64_t i = 0; i < count(rank, peer); ++i)
      input[sent.first[peer].begin + i] = element(rank, peer, i);
    for (int64_t i = 0; i < count(peer, rank); ++i)
      wanted[coming.first[peer].begin + i] = element(peer, rank, i);
    if (peer != rank) bytes += count(rank, peer) * size_of(DType::I32);
  }
  std::vector<int32_t> downloaded(output.size());
  group.stream().run([&] {
    group.all_to_all_v(address_of(input.data()), sent.first, address_of(output.data()),
                       coming.first, DType::I32);
    group.download(address_of(output.data()), downloaded);
  });
  EXPECT_EQ(output, wanted) << "seed " << seed;
  EXPECT_EQ(downloaded, wanted) << "seed " << seed;
  EXPECT_EQ(group.sent_bytes(), bytes) << "seed " << seed;
}

TEST(HostCollectives, AllToAllMovesEachPartAndNothingElse) {
  for (const int ranks : {1, 2, 3, 5}) {
    on_thread_ranks(ranks, [&](comm::Communicator& members) {
      HostDevice device;
      for (const auto& group :
           {comm::direct_collectives(members), comm::staged_collectives(members, device)}) {
        for (uint64_t seed = 0; seed < 20; ++seed)
          check_all_to_all(*group, members.rank(), ranks, seed);
      }
    });
  }
}

}  // namespace
}  // namespace braid::test
