#include <numeric>

#include "braid/base/dtype.h"
#include "braid/base/shape.h"
#include "braid/base/units.h"
#include "support/checks.h"

namespace braid::test {
namespace {

TEST(Split, CoversEverythingOnceInNearlyEqualParts) {
  for (int64_t total = 0; total < 30; ++total) {
    for (int64_t parts = 1; parts < 12; ++parts) {
      int64_t next = 0;
      for (int64_t i = 0; i < parts; ++i) {
        const Range part = split(total, parts, i);
        EXPECT_EQ(part.begin, next);
        EXPECT_EQ(part.size(), total / parts + (i < total % parts ? 1 : 0));
        next = part.end;
      }
      EXPECT_EQ(next, total);
    }
  }
}

TEST(Boxes, CoverARangeOfElementsInOrder) {
  Draws draws(1);
  for (int trial = 0; trial < 500; ++trial) {
    const int64_t width = draws.between(1, 9);
    const int64_t begin = draws.between(0, 40);
    const Range elements{begin, begin + draws.between(0, 40)};
    const std::vector<Box> boxes = boxes_of(elements, width);
    EXPECT_LE(boxes.size(), 3);
    int64_t next = begin;
    for (const Box& box : boxes) {
      EXPECT_LE(box.columns.end, width);
      for (int64_t i = 0; i < box.size(); ++i) EXPECT_EQ(box.index_in_whole(i, width), next++);
    }
    EXPECT_EQ(next, elements.end);
  }
}

TEST(Random, PermuteIsAPermutation) {
  for (const int64_t size : {1, 2, 3, 4, 5, 16, 17, 255, 1000}) {
    std::vector<int64_t> images(size);
    std::vector<int64_t> identity(size);
    std::iota(identity.begin(), identity.end(), 0);
    for (int64_t i = 0; i < size; ++i) images[i] = permute(7, i, size);
    EXPECT_TRUE(size < 16 || images != identity);
    std::sort(images.begin(), images.end());
    EXPECT_EQ(images, identity);
  }
  EXPECT_LT(permute(7, INT64_MAX / 4 - 1, INT64_MAX / 4), INT64_MAX / 4);
}

TEST(Random, NormalHasTheRightMoments) {
  constexpr int kCount = 200000;
  std::array<double, 5> moments{};
  for (int i = 0; i < kCount; ++i) {
    for (int power = 1; power < 5; ++power)
      moments[power] += std::pow(normal(3, i), power) / kCount;
  }
  EXPECT_NEAR(moments[1], 0, 0.01);
  EXPECT_NEAR(moments[2], 1, 0.01);
  EXPECT_NEAR(moments[3], 0, 0.03);
  EXPECT_NEAR(moments[4], 3, 0.1);
}

TEST(Bf16, RoundsToNearestEven) {
  EXPECT_EQ(to_float(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(to_float(to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  EXPECT_EQ(to_float(to_bf16(1 + 0x1p-8F + 0x1p-20F)), 1 + 0x1p-7F);
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0xFFFFFFFFU)))));
}

TEST(Units, ReadAsPeopleWriteThem) {
  EXPECT_EQ(format_bytes(1000), "1000 B");
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(format_count(13'300'000), "13.3M");
  EXPECT_EQ(format_duration(59.7), "1:00");
  EXPECT_EQ(format_duration(111725), "31:02:05");
}

}  // namespace
}  // namespace braid::test
