#include "braid/memory/planner.h"
#include "braid/memory/pool.h"
#include "support/checks.h"

namespace braid::test {
namespace {

TEST(Planner, BuffersThatLiveTogetherNeverOverlap) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Draws draws(seed);
    std::vector<memory::Buffer> buffers(draws.between(0, 60));
    for (memory::Buffer& buffer : buffers) {
      const int64_t begin = draws.between(0, 30);
      buffer = {draws.between(0, 5000), {begin, begin + draws.between(1, 12)}};
    }
    const memory::Plan plan = memory::plan_offsets(buffers);
    const auto bytes = [&](size_t i) {
      return Range{0, buffers[i].bytes}.shifted(plan.offsets[i]);
    };
    for (size_t a = 0; a < buffers.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % kAlignment, 0);
      ASSERT_LE(bytes(a).end, plan.bytes);
      for (size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(intersect(bytes(a), bytes(b)).empty() ||
                    intersect(buffers[a].lifetime, buffers[b].lifetime).empty())
            << "seed " << seed;
      }
    }
  }
}

TEST(Planner, AChainNeedsTwoBuffers) {
  std::vector<memory::Buffer> chain(10);
  for (int64_t i = 0; i < 10; ++i) chain[i] = {640, {i, i + 2}};
  EXPECT_EQ(memory::plan_offsets(chain).bytes, 1280);
}

TEST(Pool, RunningOutNamesTheRequestAndTheHolders) {
  Device device;
  memory::Pool pool(device);
  pool.allocate("the weights", 2048);
  EXPECT_THAT(error_of<Error>([&] { pool.allocate("the arena", int64_t{1} << 60); }),
              AllOf(HasSubstr("the arena needs"), HasSubstr("the weights holds 2.0 KiB")));
  EXPECT_EQ(pool.peak_bytes(), 2048);
}

}  // namespace
}  // namespace braid::test
