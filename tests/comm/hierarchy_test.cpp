#include "braid/comm/collectives/hierarchy.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "braid/comm/collectives/host.h"
#include "braid/device/pointer.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

std::vector<int> even_nodes(int nodes, int ranks_per_node) {
  std::vector<int> all(static_cast<size_t>(nodes) * ranks_per_node);
  for (int rank = 0; rank < std::ssize(all); ++rank) all[rank] = rank / ranks_per_node;
  return all;
}

/// The ranks may use only their usual peers.
void on_nodes(const std::vector<int>& nodes, int64_t staging_bytes,
              const std::function<void(comm::Communicator&)>& body) {
  const auto ranks = static_cast<int>(nodes.size());
  auto transports = memory_transports(ranks);
  on_threads(ranks, [&](int rank) {
    const comm::Hierarchy hierarchy(nodes, rank);
    comm::Communicator communicator(only_to(usual_peers(hierarchy), std::move(transports[rank])),
                                    staging_bytes);
    communicator.place(hierarchy);
    body(communicator);
  });
}

TEST(Hierarchy, CollectivesAreRightOnAnyNodes) {
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    std::mt19937 draws(seed);
    const auto below = [&](int limit) { return static_cast<int>(draws() % limit); };
    std::vector<int> nodes = even_nodes(seed % 8 == 0 ? 17 + below(6) : 2 + below(4), 1 + below(3));
    if (seed % 3 == 0) std::ranges::shuffle(nodes, draws);
    for (int more = seed % 2 == 0 ? 0 : below(5); more > 0; --more) nodes.push_back(below(3));
    const auto ranks = std::ssize(nodes);
    std::vector<Range> parts(ranks);
    for (int64_t i = 0, end = 0; i < ranks; end = parts[i++].end + 1)
      parts[i] = {end, end + int64_t{below(3)} * below(40)};
    const int64_t count = parts.back().end;
    const int root = below(static_cast<int>(ranks));
    SCOPED_TRACE(fmt::format("seed {}", seed));
    on_nodes(nodes, seed % 4 < 2 ? 4000 : 1 << 20, [&](comm::Communicator& world) {
      const int64_t rank = world.rank();
      const auto numbers = [](Range indices, int64_t factor, int64_t term) {
        std::vector<int64_t> all;
        for (int64_t i = indices.begin; i < indices.end; ++i) all.push_back(factor * i + term);
        return all;
      };
      const int64_t sum = ranks * (ranks - 1) / 2;
      std::vector<int64_t> whole = numbers({0, count}, rank, 1), part(parts[rank].size());
      world.reduce_scatter_v(address_of(whole.data()), address_of(part.data()), parts, DType::I64);
      EXPECT_EQ(part, numbers(parts[rank], sum, ranks));
      std::vector<int64_t> expected = whole;
      for (const Range of : parts)
        std::ranges::copy(numbers(of, sum, ranks), expected.begin() + of.begin);
      world.all_gather_v(address_of(part.data()), address_of(whole.data()), parts, DType::I64);
      EXPECT_EQ(whole, expected);

      whole = numbers({0, count}, rank, 1);
      world.all_reduce(address_of(whole.data()), address_of(whole.data()), count, DType::I64);
      EXPECT_EQ(whole, numbers({0, count}, sum, ranks));
      whole = numbers({0, count}, rank, 0);
      world.broadcast(address_of(whole.data()), count, DType::I64, root);
      EXPECT_EQ(whole, numbers({0, count}, root, 0));
      EXPECT_THAT(all_reduce(world, {static_cast<uint64_t>(rank)}, comm::Reduction::Max),
                  testing::ElementsAre(ranks - 1));

      std::string letters =
          concatenate_on_first(world, std::string(rank % 3, static_cast<char>('0' + rank)));
      std::ranges::sort(letters);
      std::string all;
      for (int64_t i = 0; i < ranks && rank == 0; ++i)
        all += std::string(i % 3, static_cast<char>('0' + i));
      EXPECT_EQ(letters, all);
    });
  }
}

TEST(Hierarchy, SumsGoNodeByNodeHoweverTheyAreSliced) {
  const std::array terms{1e8F, 1.0F, 3.0F, -1e8F, 5.0F, 7.0F};
  for (const int64_t staging_bytes : {1000, 1 << 20}) {
    on_nodes(even_nodes(2, 3), staging_bytes, [&](comm::Communicator& world) {
      std::vector<float> values(500, terms.at(world.rank()));
      world.all_reduce(address_of(values.data()), address_of(values.data()), 500, DType::F32);
      EXPECT_THAT(values,
                  testing::Each(terms[0] + terms[1] + terms[2] + (terms[3] + terms[4] + terms[5])));
    });
  }
}

TEST(Hierarchy, NoMoreBytesCrossThanMust) {
  for (const auto& [nodes, ranks_per_node] : {std::pair(2, 3), {5, 2}, {20, 2}}) {
    constexpr int64_t kCount = 12'000;
    std::atomic<int64_t> crossed = 0;
    on_nodes(even_nodes(nodes, ranks_per_node), 1 << 20, [&](comm::Communicator& world) {
      std::vector<float> values(kCount);
      world.all_reduce(address_of(values.data()), address_of(values.data()), kCount, DType::F32);
      crossed += world.crossing().bytes;
    });
    EXPECT_EQ(crossed, kCount * sizeof(float) * 2 * (nodes - 1));
  }
}

TEST(Hierarchy, ARanksMessagesGrowAsTheRootOfTheRanks) {
  for (const int nodes : {17, 64, 127, 512, 2039}) {
    for (const int rank : {0, 8 * nodes - 1}) {
      const comm::Hierarchy hierarchy(even_nodes(nodes, 8), rank);
      int64_t messages = 0;
      for (const comm::Hierarchy::Level& level : hierarchy.levels()) {
        for (const comm::Hierarchy::Join& join : level.joins)
          messages += join.agent == rank ? std::ssize(join.sources) - 1 : 1;
      }
      EXPECT_LE(messages, 2 * (8 + 3 * std::sqrt(nodes))) << nodes;
      EXPECT_LE(hierarchy.peers().size(), 8 + 4 * std::sqrt(nodes)) << nodes;
    }
  }
}

}  // namespace
}  // namespace braid::test
