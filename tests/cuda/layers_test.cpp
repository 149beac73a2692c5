#include "braid/backend/cuda/tiling/workspaces.h"
#include "cuda/traffic.h"

namespace braid::test {
namespace {

using kernels::View;
using kernels::Write;

TEST(CudaLayers, TheEmbeddingIsTheCpus) {
  expect_cpus_results(cases_of(check::layer_cases(), {"embedding"}));
}

TEST(CudaLayers, RmsNormIsTheCpus) {
  expect_cpus_results(cases_of(check::layer_cases(), {"rms_norm"}));
}

TEST(CudaLayers, RopeAndSmallKernelsAreTheCpus) {
  expect_cpus_results(
      cases_of(check::layer_cases(), {"rotate", "rotary_table", "log sums", "stream_similarity"}));
}

View repeated_token(Trial& t, int64_t count, int64_t id) {
  return t.given(DType::I32, count, 1, [=](int64_t) { return static_cast<double>(id); });
}

void run_rms_norm(Trial& t, const View& x, const View& y) {
  const View norm_weight = t.normal(DType::F32, x.columns, 1);
  t.kernels.rms_norm_forward(x, norm_weight, 1e-5F, y);
  t.kernels.rms_norm_backward(x, norm_weight, 1e-5F, x, y, Write::Accumulate,
                              t.blank(DType::F32, x.columns, 1),
                              t.workspace(t.workspaces.rms_norm_backward_workspace(x, 1)));
}

TEST(CudaLayers, RmsNormReadsEachRowOnce) {
  constexpr int64_t kRows = 16, kColumns = 4096, kBytes = kRows * kColumns * 4;
  const emulator::Counts counts = on_gpu([](Trial& t) {
    run_rms_norm(t, t.normal(DType::F32, kRows, kColumns), t.blank(DType::F32, kRows, kColumns));
  });
  // Each block reads the norm weight too: forward for one row, and backward for four.
  expect_streamed(counts, "rms_norm_forward", 2 * kBytes, kBytes);
  expect_streamed(counts, "rms_norm_backward", 3 * kBytes + kBytes / 4, kBytes + kBytes / 4);
}

TEST(CudaLayers, AFrequentTokenIdCostsTheTableOnlyTwoVisits) {
  constexpr int64_t kTokens = 256, kColumns = 1024, kRow = kColumns * 4, kCarries = 7;
  const emulator::Counts counts = on_gpu([](Trial& t) {
    const View tokens = repeated_token(t, kTokens, 2), table = t.normal(DType::F32, 3, kColumns);
    const View y = t.blank(DType::F32, kTokens, kColumns);
    t.kernels.embedding_forward(tokens, table, y, 0);
    t.kernels.embedding_backward(tokens, y, table, Write::Accumulate, 0,
                                 t.workspace(t.workspaces.embedding_backward_workspace(y)));
  });
  const emulator::KernelCounts& segments = counts.kernels.at("embedding_segments");
  EXPECT_LT(segments.read_bytes, 1.2 * kTokens * kRow);
  EXPECT_EQ(segments.written_bytes, (1 + kCarries) * kRow);
  EXPECT_EQ(counts.kernels.at("embedding_carries").written_bytes, kRow);
  EXPECT_EQ(counts.kernels.at("embedding_forward").written_bytes, kTokens * kRow);
}

TEST(CudaLayers, AppliesRopeInWholeVectors) {
  constexpr int64_t kTokens = 32, kBytes = kTokens * 1024 * 2;
  const emulator::Counts counts = on_gpu([](Trial& t) {
    const View x = t.normal(DType::BF16, kTokens, 1024);
    t.kernels.apply_rope({}, x, t.normal(DType::F32, kTokens, 128), {}, x);
  });
  // A warp has four heads, and asks twice for each sector of their one row of the table.
  expect_streamed(counts, "apply_rope", 2 * kBytes, kBytes);
}

TEST(CudaLayers, ReachTheEndsOfHugeTensors) {
  const auto work = [](Trial& t) {
    const View x = t.untouched(DType::BF16, kHugeRows, kHugeColumns);
    const View y = t.untouched(DType::BF16, kHugeRows, kHugeColumns);
    t.kernels.embedding_forward(repeated_token(t, kHugeRows, kHugeRows - 1), x, y, 0);
    t.kernels.apply_rope({}, x, t.normal(DType::F32, 7, 128), {}, y);
    t.kernels.stream_similarity(x, 4, t.untouched(DType::F64, kHugeRows, 1));
    // Narrow rows make many blocks, so that the two which run have little to do.
    run_rms_norm(t, {x.address, x.dtype, x.size() / 512, 512},
                 {y.address, y.dtype, y.size() / 512, 512});
  };
  expect_ends_reached(on_gpu(work, 1), {"embedding_forward", "apply_rope", "stream_similarity",
                                        "rms_norm_forward", "rms_norm_backward"});
  const auto last_token_id = [](Trial& t) {
    const View dy = t.normal(DType::BF16, 64, kHugeColumns);
    t.kernels.embedding_backward(repeated_token(t, dy.rows, kHugeRows - 1), dy,
                                 t.untouched(DType::F32, kHugeRows, kHugeColumns),
                                 Write::Accumulate, 0,
                                 t.workspace(t.workspaces.embedding_backward_workspace(dy)));
  };
  expect_ends_reached(on_gpu(last_token_id), {"embedding_segments", "embedding_carries"});
}

TEST(CudaLayers, WorkspacesNeverShrinkAsTokensGrow) {
  for (const int64_t columns : {24, 4096, 20'000}) {
    for (int64_t rows = 0; rows < 20'000; ++rows) {
      const View fewer{{}, DType::BF16, rows, columns}, more{{}, DType::BF16, rows + 1, columns};
      ASSERT_LE(cuda::embedding_backward_workspace(fewer),
                cuda::embedding_backward_workspace(more));
      ASSERT_LE(cuda::rms_norm_backward_workspace(fewer, 1),
                cuda::rms_norm_backward_workspace(more, 1));
    }
  }
}

}  // namespace
}  // namespace braid::test
