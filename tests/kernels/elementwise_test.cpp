#include "braid/backend/cpu/kernels/kernels.h"

#include "braid/backend/cpu/threads.h"
#include "braid/device/host_stream.h"
#include "braid/device/pointer.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

using kernels::View;

TEST(Elementwise, StoringBf16RoundsToNearestEvenAndKeepsNan) {
  std::vector<float> values = Draws(1).normals(100);
  values.insert(values.end(), {1 + 0x1p-8F, 1 + 0x3p-8F, -1 - 0x1p-8F, 5e33F, -1e-30F});
  // Every way to round, at both ends of a power of two.
  for (uint32_t bits = 0x3F7E0000; bits < 0x3F820000; ++bits)
    values.push_back(std::bit_cast<float>(bits));
  on_every_target([&] {
    const Matrix to(1, std::ssize(values), DType::BF16);
    cpu::copy(Matrix(1, values), to, kernels::Write::Overwrite);
    EXPECT_TRUE(to.values() == Matrix(1, values, DType::BF16).values());
    const Matrix huge(1, 3, DType::BF16);
    cpu::copy(Matrix(1, {INFINITY, -INFINITY, 1e35F}), huge, kernels::Write::Overwrite);
    for (const float value : huge.values()) EXPECT_FALSE(std::isfinite(value));
    cpu::copy(Matrix(1, std::ssize(values)), to, kernels::Write::Overwrite);
    EXPECT_THAT(to.values(), testing::Each(testing::IsNan()));
  });
}

TEST(Sums, AMillionTermsLoseNothing) {
  on_every_target([] {
    double total = 1;
    const Matrix x(1, std::vector<float>(1'000'003, 3));
    cpu::add_to_total(x, kernels::Term::Square, {address_of(&total), DType::F64, 1, 1}, {});
    cpu::add_to_total(x, kernels::Term::Value, {address_of(&total), DType::F64, 1, 1}, {});
    EXPECT_EQ(total, 1 + 12 * 1'000'003);
  });
}

TEST(AdamW, NoResultDependsOnAnElementsPlaceInAShard) {
  on_every_target([] {
    const auto update = [](const std::vector<Range>& shards) {
      Draws draws(1);
      const std::array state{Matrix(100, draws.normals(100)), Matrix(100, draws.normals(100)),
                             Matrix(100, draws.normals(100)),
                             Matrix(100, std::vector<float>(100, 0.3F))};
      double squared_norm = 9;
      for (const Range shard : shards) {
        const auto part = [&](int i) { return View(state[i]).slice(shard); };
        cpu::adamw({0.9, 0.95, 1e-8, 0.1, 1}, 3, 0.01, part(0),
                   {address_of(&squared_norm), DType::F64, 1, 1}, {part(1), part(2), part(3)});
      }
      return std::array{state[1].values(), state[2].values(), state[3].values()};
    };
    EXPECT_EQ(update({{0, 100}}), update({{0, 7}, {7, 7}, {7, 58}, {58, 100}}));
    EXPECT_NE(update({{0, 100}}), update({}));
  });
}

TEST(Threads, EveryThreadFlushesDenormals) {
  HostStream stream;
  stream.call([] {
    cpu::use_threads(4);
    const Matrix y(1, std::vector<float>(1000, 1.5e-38F));
    cpu::copy(Matrix(1, std::vector<float>(1000, -1.4e-38F)), y, kernels::Write::Accumulate);
    for (const float value : y.values()) ASSERT_EQ(std::bit_cast<uint32_t>(value), 0);
  });
}

}  // namespace
}  // namespace braid::test
