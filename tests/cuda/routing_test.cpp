#include "cuda/traffic.h"

namespace braid::test {
namespace {

TEST(CudaRouting, MatchesTheCpu) { expect_cpus_results(check::routing_cases()); }

TEST(CudaRouting, MovesRowsInWholeVectors) {
  constexpr int64_t kRows = 16, kWidth = 2048, kElements = kRows * kWidth;
  const emulator::Counts counts = on_gpu([](Trial& t) {
    const kernels::View rows = t.given(DType::I32, kRows, 1, [](int64_t i) { return 2 * i; });
    const kernels::View whole = t.normal(DType::BF16, 2 * kRows, kWidth);
    const kernels::View packed = t.blank(DType::BF16, kRows, kWidth);
    t.kernels.gather_rows(whole, rows, {0, kWidth}, packed);
    t.kernels.scatter_add_rows(packed, rows, {0, kWidth}, whole);
  });
  // With each vector, a lane also reads its row's number, from a sector that its warp shares.
  constexpr int64_t kNumbers = kElements / 8;
  expect_streamed(counts, "gather_rows", 2 * kElements + kNumbers, 2 * kElements, 0.13);
  expect_streamed(counts, "scatter_add_rows", 4 * kElements + kNumbers, 2 * kElements, 0.13);
}

}  // namespace
}  // namespace braid::test
