#include "braid/parallel/buckets.h"
#include "support/checks.h"

namespace braid::test {
namespace {

TEST(MicroBatches, CoverTheBatchOnceInEqualRounds) {
  Draws draws(1);
  for (int trial = 0; trial < 500; ++trial) {
    const int64_t sequences = draws.between(1, 40);
    const int64_t limit = draws.between(1, 9);
    const int ranks = static_cast<int>(draws.between(1, 9));
    const std::vector<Range> first = parallel::deal_micro_batches(sequences, limit, {0, ranks});
    EXPECT_LE(first.front().size(), limit);
    std::vector<int> visits(sequences);
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<Range> mine = parallel::deal_micro_batches(sequences, limit, {rank, ranks});
      EXPECT_EQ(mine.size(), first.size());
      int64_t total = 0;
      for (const Range range : mine) {
        EXPECT_LE(range.size(), first.front().size());
        for (int64_t i = range.begin; i < range.end; ++i, ++total) ++visits.at(i);
      }
      EXPECT_EQ(total, split(sequences, ranks, rank).size());
    }
    EXPECT_THAT(visits, testing::Each(1));
  }
}

TEST(Buckets, EveryElementHasExactlyOneOwner) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const int ranks = static_cast<int>(1 + seed % 9);
    std::map<std::pair<graph::ValueId, int64_t>, int> owners;
    int64_t elements = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      Draws draws(seed);
      graph::Graph graph;
      graph::Tensors parameters(draws.between(1, 6));
      for (graph::Tensor& parameter : parameters) {
        const Shape shape{{draws.between(1, 7)}, {draws.between(1, 7)}};
        parameter = graph.add({"p", DType::F32, shape, graph::Storage::Pool});
        if (rank == 0) elements += size_of(shape);
      }
      for (const parallel::Bucket& bucket :
           parallel::fill_buckets(parameters, 150, {rank, ranks})) {
        const int64_t owned_at = graph.root_of(bucket.owned_weights().id()).second / 4;
        for (const parallel::Bucket::Member& member : bucket.members()) {
          int64_t packed = owned_at + member.first_owned;
          for (const Box& box : member.owned) {
            for (int64_t i = 0; i < box.size(); ++i) {
              const int64_t index = box.index_in_whole(i, member.parameter.dim(1).size);
              EXPECT_EQ(packed++, graph.root_of(member.parameter.id()).second / 4 + index);
              EXPECT_EQ((++owners[{member.parameter.id(), index}]), 1);
            }
          }
        }
      }
    }
    EXPECT_EQ(std::ssize(owners), elements);
  }
}

}  // namespace
}  // namespace braid::test
