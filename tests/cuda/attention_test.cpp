#include "braid/backend/cuda/tiling/attention.h"

#include <set>

#include "cuda/gpu.h"

namespace braid::test {
namespace {

void expect_cpus_attention(DType dtype) {
  check::KernelCases cases = check::attention_cases();
  std::erase_if(cases, [&](const auto& one) { return !one.variant.starts_with(name_of(dtype)); });
  expect_cpus_results(cases);
}

struct AttentionSizes {
  DType dtype;
  int64_t sequences, seq_len, heads, kv_heads, head_dim;
  int64_t document_len = 0;  ///< With 0, there are no positions.
  int64_t window = 0, value_dim = 0;
};

/// Both passes, on operands of any content.
emulator::Counts count_attention(const AttentionSizes& sizes, int64_t sampled_blocks = 0,
                                 size_t candidate = 0) {
  return on_gpu(
      [&](Trial& trial) {
        const int64_t tokens = sizes.sequences * sizes.seq_len;
        const kernels::AttentionShape shape{
            sizes.seq_len, sizes.head_dim, {}, sizes.window, sizes.value_dim};
        const auto matrix = [&](int64_t columns) {
          return trial.untouched(sizes.dtype, tokens, columns);
        };
        const auto qkv = [&] {
          return kernels::Qkv{matrix(sizes.heads * shape.head_dim),
                              matrix(sizes.kv_heads * shape.head_dim),
                              matrix(sizes.kv_heads * shape.value_width())};
        };
        const kernels::Qkv in = qkv();
        // No document but the first begins with a tile.
        const auto position = [&](int64_t row) {
          const int64_t place = row % sizes.seq_len;
          return static_cast<double>(std::min(place, (place + 21) % sizes.document_len));
        };
        const kernels::View positions = sizes.document_len == 0
                                            ? kernels::View{}
                                            : trial.given(DType::I32, tokens, 1, position);
        const kernels::View y = matrix(sizes.heads * shape.value_width());
        const kernels::View logsumexp = trial.untouched(DType::F32, tokens, sizes.heads);
        const int64_t bytes = trial.workspaces.attention_backward_workspace(shape, in, 1);
        trial.kernels.attention_forward(shape, in, positions, y, logsumexp, {});
        trial.kernels.attention_backward(shape, in, positions, y, logsumexp, matrix(y.columns),
                                         qkv(), trial.untouched(DType::U8, bytes, 1).address);
      },
      sampled_blocks, candidate);
}

void expect_wide_attention_accesses(const emulator::Counts& counts) {
  for (const auto& [name, kernel] : counts.kernels) {
    EXPECT_EQ(kernel.bank_conflicts, 0) << name;
    EXPECT_LT(kernel.narrow_bytes, (kernel.read_bytes + kernel.written_bytes) / 30) << name;
  }
}

TEST(CudaAttention, MatchesTheCpuInF32) { expect_cpus_attention(DType::F32); }

TEST(CudaAttention, MatchesTheCpuInBf16) { expect_cpus_attention(DType::BF16); }

TEST(CudaAttention, TensorCoresSkipWhatIsHiddenAndAreFedWithoutConflicts) {
  constexpr int64_t kTokens = 256;
  constexpr int64_t kMultipliesInMma = int64_t{16} * 8 * 16;
  for (const int64_t head_dim : {32, 64, 96, 128}) {
    SCOPED_TRACE(head_dim);
    const emulator::Counts counts = count_attention({DType::BF16, 1, kTokens, 1, 1, head_dim});
    expect_wide_attention_accesses(counts);
    // Half of a square, and on average at most 40 hidden keys for each query besides.
    const int64_t least = kTokens * kTokens / 2 * head_dim / kMultipliesInMma;
    const int64_t most = least + least * 40 / (kTokens / 2);
    for (const auto& [name, matmuls] :
         {std::pair{"attention_forward", 2}, {"attention_dq", 3}, {"attention_dkv", 4}}) {
      EXPECT_GT(counts.kernels.at(name).mmas, matmuls * least) << name;
      EXPECT_LE(counts.kernels.at(name).mmas, matmuls * most) << name;
    }
    // The queries once, and keys and values up to the end of each 128 queries.
    EXPECT_EQ(counts.kernels.at("attention_forward").read_bytes,
              (kTokens + 2 * (128 + kTokens)) * head_dim * size_of(DType::BF16));
  }
}

TEST(CudaAttention, EachTilingIsAnotherKernelWithoutConflictsAndTheChecksReachThemAll) {
  for (const int64_t head_dim : {64, 128}) {
    std::map<std::string, std::set<std::pair<int64_t, int64_t>>> works;
    for (size_t candidate = 0; candidate < 2 * check::kAttentionCandidates; ++candidate) {
      const emulator::Counts counts =
          count_attention({DType::BF16, 1, 256, 1, 1, head_dim}, 0, candidate);
      expect_wide_attention_accesses(counts);
      for (const char* name : {"attention_forward", "attention_dq", "attention_dkv"}) {
        const emulator::KernelCounts& kernel = counts.kernels.at(name);
        const bool is_new = works[name].emplace(kernel.mmas, kernel.read_bytes).second;
        EXPECT_TRUE(candidate < check::kAttentionCandidates || !is_new) << name;
      }
    }
    for (const auto& [name, distinct] : works) EXPECT_GE(distinct.size(), 2) << name;
  }
}

/// Expects each kernel with a loop over tiles to do at most a third of its work for `whole`.
void expect_tiles_skipped(const emulator::Counts& masked, const emulator::Counts& whole) {
  for (const auto& [name, kernel] : masked.kernels) {
    if (name == "attention_summaries") continue;
    EXPECT_EQ(kernel.bank_conflicts, 0) << name;
    EXPECT_LE(3 * kernel.mmas, whole.kernels.at(name).mmas) << name;
    // A block reads its own tile however much it skips.
    EXPECT_LE(5 * kernel.read_bytes, 2 * whole.kernels.at(name).read_bytes) << name;
  }
}

TEST(CudaAttention, SkipsTheTilesOutsideADocumentOrAWindow) {
  for (AttentionSizes sizes :
       {AttentionSizes{DType::BF16, 1, 2048, 1, 1, 32}, {DType::F32, 1, 1024, 1, 1, 8}}) {
    const emulator::Counts whole = count_attention(sizes);
    sizes.document_len = sizes.seq_len / (sizes.dtype == DType::BF16 ? 8 : 16);
    expect_tiles_skipped(count_attention(sizes), whole);
    sizes.window = std::exchange(sizes.document_len, 0) / 2;
    expect_tiles_skipped(count_attention(sizes), whole);
  }
}

TEST(CudaAttention, LatentHeadsRunOnTensorCoresWithoutConflicts) {
  const emulator::Counts counts = count_attention({DType::BF16, 1, 128, 1, 1, 192, 0, 0, 128});
  expect_wide_attention_accesses(counts);
  for (const char* name : {"attention_forward", "attention_dq", "attention_dkv"})
    EXPECT_GT(counts.kernels.at(name).mmas, 0) << name;
}

TEST(CudaAttention, PlainKernelsAreFedWithoutConflicts) {
  const emulator::Counts counts = count_attention({DType::F32, 1, 128, 1, 1, 128});
  EXPECT_TRUE(counts.kernels.contains("attention_plain_dkv"));
  expect_wide_attention_accesses(counts);
}

TEST(CudaAttention, ReachesTheEndOfHugeTensors) {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    const emulator::Counts counts = count_attention({dtype, (1 << 21) + 1, 16, 2, 2, 32}, 2);
    EXPECT_EQ(counts.kernels.size(), 4);
    for (const auto& [name, kernel] : counts.kernels) EXPECT_TRUE(kernel.reached_the_end) << name;
  }
}

/// The layout of 14 heads of 64 that share two KV heads, in sequences of 2,048.
cuda::AttentionBackwardLayout grouped_attention_layout(int64_t sequences,
                                                       kernels::WorkspaceAllocator& allocator) {
  const kernels::View q{{}, DType::BF16, sequences * 2048, int64_t{14} * 64};
  const kernels::View k{{}, DType::BF16, sequences * 2048, int64_t{2} * 64};
  return {{2048, 64}, {q, k, k}, allocator};
}

TEST(CudaAttention, SplitsGqaGroupsOnlyWhileKeysAreFew) {
  kernels::WorkspaceAllocator allocator;
  EXPECT_EQ(grouped_attention_layout(1, allocator).splits, 7);
  EXPECT_EQ(grouped_attention_layout(8, allocator).splits, 2);
  EXPECT_EQ(grouped_attention_layout(9, allocator).splits, 1);
}

TEST(CudaAttention, WorkspaceNeverShrinksAndIsAtMostLinear) {
  std::vector<int64_t> bytes;
  for (int64_t sequences = 0; sequences <= 40; ++sequences) {
    kernels::WorkspaceAllocator allocator;
    grouped_attention_layout(sequences, allocator);
    bytes.push_back(allocator.used());
    if (sequences > 0) {
      EXPECT_LE(bytes.back(), sequences * bytes[1]);
    }
  }
  EXPECT_TRUE(std::ranges::is_sorted(bytes));
}

// A job would refuse a sound GPU if one of these came near its tolerance.
TEST(CudaAttention, TheCaseAtAJobsStartPassesForEverySizeOfHead) {
  check::KernelCases cases;
  for (int64_t head_dim = 8; head_dim <= 128; head_dim += 8)
    cases.push_back(check::attention_case(DType::BF16, head_dim));
  EXPECT_LT(expect_cpus_results(cases), 0.6);
}

}  // namespace
}  // namespace braid::test
