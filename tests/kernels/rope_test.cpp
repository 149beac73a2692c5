#include "braid/backend/cpu/kernels/kernels.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

TEST(Rope, StaysExactAtLatePositions) {
  const Matrix table(100000, 4);
  cpu::rope_table({10000}, table);
  const std::vector<float> values = table.values();
  EXPECT_TRUE(is_close(
      std::vector(values.end() - 4, values.end()),
      std::vector{std::cos(99999.0), std::cos(999.99), std::sin(99999.0), std::sin(999.99)}, 1e-7));
}

// In 1,024 positions, pair 0.7 turns 32 times and pair 2.2 once. So the blend spans pairs 0 to 3.
TEST(Rope, YarnSlowsTheLaterPairsAndRaisesTheAmplitude) {
  const Matrix table(6, 8);
  cpu::rope_table({.theta = 10000, .factor = 4, .length = 1024, .type = RopeType::Yarn}, table);
  const std::vector<float> values = table.values();
  const std::array rates{1.0, 0.1 * 0.75, 0.01 * 0.5, 0.001 * 0.25};
  const double amplitude = 1 + 0.1 * std::log(4);
  for (size_t pair = 0; pair < rates.size(); ++pair) {
    EXPECT_NEAR(values[40 + pair], amplitude * std::cos(5 * rates[pair]), 1e-6);
    EXPECT_NEAR(values[44 + pair], amplitude * std::sin(5 * rates[pair]), 1e-6);
  }
}

/// Rotates three heads, and then rotates them back in place.
void check_rope_layout(kernels::RopeLayout layout, int64_t rotated, DType dtype) {
  constexpr int64_t kTokens = 5, kHeads = 3;
  const int64_t width = layout.head_dim, half = rotated / 2;
  const Matrix table(kTokens, rotated);
  cpu::rope_table({100}, table);
  const Matrix x(kTokens, Draws(width).normals(kTokens * kHeads * width), dtype);
  const std::vector<float> before = x.values(), angles = table.values();
  std::vector<float> wanted = before;
  for (int64_t head = 0; head < kTokens * kHeads; ++head) {
    for (int64_t pair = 0; pair < half; ++pair) {
      const int64_t a = (head + 1) * width - rotated + (layout.is_interleaved ? 2 * pair : pair);
      const int64_t b = a + (layout.is_interleaved ? 1 : half);
      const float* cosine = &angles[head / kHeads * rotated + pair];
      wanted[a] = before[a] * cosine[0] - before[b] * cosine[half];
      wanted[b] = before[b] * cosine[0] + before[a] * cosine[half];
    }
  }
  on_every_target([&] {
    const double tolerance = dtype == DType::F32 ? 1e-6 : 1e-2;
    const Matrix y(kTokens, kHeads * width, dtype);
    cpu::apply_rope({kernels::RopeDirection::Forward, {}, layout}, x, table, {}, y);
    EXPECT_TRUE(is_close(y.values(), wanted, tolerance)) << rotated << " of " << width;
    cpu::apply_rope({kernels::RopeDirection::Backward, {}, layout}, y, table, {}, y);
    EXPECT_TRUE(is_close(y.values(), before, tolerance)) << rotated << " of " << width;
  });
}

TEST(Rope, RotatesTheLastChannelsInHalvesOrAsNeighbours) {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const bool is_interleaved : {false, true}) {
      for (const auto& [width, rotated] : {std::pair(2, 2), {13, 6}, {192, 64}, {150, 150}})
        check_rope_layout({width, is_interleaved}, rotated, dtype);
    }
  }
}

}  // namespace
}  // namespace braid::test
