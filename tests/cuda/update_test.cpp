#include "braid/backend/cuda/kernels/kernels.h"
#include "cuda/traffic.h"

namespace braid::test {
namespace {

using kernels::Term;
using kernels::View;
using kernels::Write;

constexpr kernels::AdamWOptions kGpuAdamW{0.9, 0.95, 1e-8, 0.1, 1};

TEST(CudaUpdate, FillsAndCopiesAreTheCpus) {
  expect_cpus_results(cases_of(check::update_cases(), {"fill", "fill_values", "copy"}));
}

TEST(CudaUpdate, SumsAndOptimizersAreTheCpus) {
  expect_cpus_results(
      cases_of(check::update_cases(), {"add_to_total", "exact sums", "adamw", "muon"}));
}

TEST(CudaUpdate, SumsTheRanksTermsInTheirOrder) {
  // In f32 and f64 the first 1 is lost. A sum that is rounded to bf16 as it goes would lose the
  // rest.
  const auto check = [](DType dtype, double large, int64_t size, int64_t stride) {
    const std::array<double, 5> terms{1, large, -large, 256, 1};
    SCOPED_TRACE(name_of(dtype));
    const auto sums = results_on_gpu([&](Trial& t) {
      const View to = t.blank(dtype, size, 1);
      cuda::sum_in_order(t.given(dtype, 6, stride,
                                 [&](int64_t i) -> double {
                                   return i < 5 * stride
                                              ? terms.at(i / stride)
                                              : static_cast<double>(i % stride % 61 * 2 + 1);
                                 }),
                         to);
      t.expect("to", to, 0);
    });
    for (int64_t i = 0; i < size; ++i)
      ASSERT_EQ(sums[0][i], (dtype == DType::I64 ? 259 : 258) + i % 61 * 2) << i;
  };
  for (const DType dtype : {DType::F32, DType::BF16, DType::F64, DType::I64}) {
    check(dtype, 0x1p60, 2'500, 2'504);
    check(dtype, 0x1p60, 299, 301);
  }
}

TEST(CudaUpdate, AWeightsBitsDoNotDependOnItsPlace) {
  constexpr int64_t kSize = 5'003;
  const auto update = [](int64_t shift) {
    return results_on_gpu([=](Trial& t) {
      const auto make = [&](DType dtype, uint64_t key) {
        const auto value = [=](int64_t i) { return std::abs(normal(key, i - shift)); };
        return t.given(dtype, kSize, 1, value, shift);
      };
      const kernels::AdamWState state{make(DType::F32, 0), make(DType::F32, 1), make(DType::F32, 2),
                                      make(DType::BF16, 3)};
      t.kernels.adamw(kGpuAdamW, 3, 0.1, make(DType::F32, 4), t.normal(DType::F64, 1, 1, 0, 7),
                      state);
      for (const View& view : {state.weights, state.m, state.v, state.bf16_weights})
        t.expect("state", view, 0);
    });
  };
  EXPECT_EQ(update(0), update(1));
}

/// Each kernel once, on `size` elements of any content.
void run_update_kernels(Trial& t, int64_t size) {
  const View x = t.untouched(DType::F32, size, 1), y = t.untouched(DType::F32, size, 1);
  const View halves = t.untouched(DType::BF16, size, 1), total = t.normal(DType::F64, 1, 1, 0, 1);
  t.kernels.fill(x, 1);
  t.kernels.copy(x, y, Write::Overwrite);
  t.kernels.add_to_exact_total(x, Term::Square,
                               t.given(DType::I64, 5, 1, [](int64_t) { return 0; }));
  t.kernels.add_to_total(x, Term::Square, total,
                         t.untouched(DType::U8, t.workspaces.add_to_total_workspace(x), 1).address);
  cuda::sum_in_order({x.address, DType::F32, 2, size / 2}, y.slice({0, size / 2}));
  t.kernels.adamw(kGpuAdamW, 1, 0.1, x, total,
                  {y, t.untouched(DType::F32, size, 1), t.untouched(DType::F32, size, 1), halves});
}

TEST(CudaUpdate, MovesEachByteOnce) {
  constexpr int64_t kSize = 1 << 16;
  const emulator::Counts counts = on_gpu([](Trial& t) { run_update_kernels(t, kSize); });
  expect_streamed(counts, "fill", 0, 4 * kSize);
  expect_streamed(counts, "copy", 4 * kSize, 4 * kSize);
  expect_streamed(counts, "total_partials", 4 * kSize, 0);
  expect_streamed(counts, "add_to_exact_total", 4 * kSize, 0);
  expect_streamed(counts, "sum_in_order", 4 * kSize, 2 * kSize);
  expect_streamed(counts, "adamw", 16 * kSize, 14 * kSize, 0.09);
}

TEST(CudaUpdate, ReachesTheEndOfAHugeBucket) {
  expect_ends_reached(
      on_gpu([](Trial& t) { run_update_kernels(t, kHugeRows * kHugeColumns); }, 1),
      {"fill", "copy", "total_partials", "add_to_exact_total", "sum_in_order", "adamw"});
  const auto add_exactly = [](Trial& t) {
    const View x = t.untouched(DType::F32, kHugeRows, kHugeColumns);
    const View sum = t.untouched(DType::I64, kHugeRows, kHugeColumns);
    t.kernels.add_exactly(x, 1, sum, t.blank(DType::I64, 5, 1));
    t.kernels.read_exact_sum(sum, x);
  };
  expect_ends_reached(on_gpu(add_exactly, 1), {"add_exactly", "read_exact_sum"});
}

}  // namespace
}  // namespace braid::test
