#include <bitset>

#include "braid/backend/cpu/kernels/kernels.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

using kernels::Write;

// CTest runs this again with ONEDNN_MAX_CPU_ISA set to processors without bf16 units.
TEST(Matmul, MatchesTheDefinitionInEveryArrangement) {
  on_every_target([] {
    Draws draws(1);
    for (int trial = 0; trial < 80; ++trial) {
      // The last trials have a single row, which has a kernel of its own.
      const int64_t m = trial >= 64 ? 1 : draws.between(1, trial % 5 == 0 ? 600 : 70);
      const int64_t n = draws.between(1, 70);
      const int64_t k = draws.between(1, trial % 7 == 0 || trial >= 64 ? 600 : 70);
      const std::bitset<6> bits(trial);
      const auto [flip_a, flip_b, adds] = std::array{bits[0], bits[1], bits[2]};
      const auto draw = [&](int64_t rows, int64_t count, bool narrow) {
        return Matrix(rows, Matrix(1, draws.normals(count), DType::BF16).values(),
                      narrow ? DType::BF16 : DType::F32);
      };
      const Matrix a = draw(flip_a ? k : m, m * k, bits[3]);
      const Matrix b = draw(flip_b ? n : k, k * n, bits[4]);
      const Matrix c = draw(m, m * n, bits[5]);
      const std::vector<float> left = a.values();
      const std::vector<float> right = b.values();
      std::vector<float> expected = adds ? c.values() : std::vector<float>(m * n);
      for (int64_t i = 0; i < m * n * k; ++i) {
        const int64_t row = i / k / n;
        const int64_t column = i / k % n;
        expected[i / k] += left[flip_a ? i % k * m + row : row * k + i % k] *
                           right[flip_b ? column * k + i % k : i % k * n + column];
      }
      cpu::matmul({a, flip_a}, {b, flip_b}, c, Write{adds},
                  Matrix::workspace(cpu::matmul_workspace(a, b, c)).address());
      EXPECT_TRUE(is_close(c.values(), expected, bits[5] ? 4e-3 : 1e-5)) << "trial " << trial;
    }
  });
}

// Sums of small integers are exact in f32, in any order.
TEST(Matmul, IsExactAcrossItsBlocks) {
  Draws draws(2);
  for (const auto& [m, n, k] :
       {std::array<int64_t, 3>{520, 300, 1030}, {515, 70, 4102}, {101, 65, 1031}}) {
    const auto integers = [&](int64_t count) {
      std::vector<float> values(count);
      for (float& value : values) value = static_cast<float>(draws.between(-2, 2));
      return values;
    };
    const auto flipped = [](const std::vector<float>& values, int64_t rows, int64_t columns) {
      std::vector<float> other(values.size());
      for (int64_t i = 0; i < rows * columns; ++i)
        other[i % columns * rows + i / columns] = values[i];
      return other;
    };
    const std::vector<float> left = integers(m * k), right = integers(k * n),
                             start = integers(m * n);
    std::vector<float> expected = start;
    for (int64_t i = 0; i < m * k; ++i) {
      for (int64_t j = 0; j < n; ++j) expected[i / k * n + j] += left[i] * right[i % k * n + j];
    }
    for (int trial = 0; trial < 16; ++trial) {
      const std::bitset<4> bits(trial);
      const DType dtype = bits[2] ? DType::BF16 : DType::F32;
      const Matrix a(bits[0] ? k : m, bits[0] ? flipped(left, m, k) : left, dtype);
      const Matrix b(bits[1] ? n : k, bits[1] ? flipped(right, k, n) : right, dtype);
      const DType result = bits[3] ? DType::BF16 : DType::F32;
      const Matrix c(m, start, result);
      cpu::matmul({a, bits[0]}, {b, bits[1]}, c, Write::Accumulate,
                  Matrix::workspace(cpu::matmul_workspace(a, b, c)).address());
      EXPECT_TRUE(is_close(c.values(), expected, bits[3] ? 4e-3 : 0))
          << m << " rows, trial " << trial;
    }
  }
}

TEST(Matmul, ASumOverNoTokensIsZero) {
  const Matrix c(2, 3);
  cpu::matmul(kernels::transposed(Matrix(0, 2)), {Matrix(0, 3)}, c, Write::Overwrite, {});
  EXPECT_THAT(c.values(), testing::Each(0));
}

TEST(Logits, MatchTheDefinitionAcrossBlocks) {
  constexpr int64_t kTokens = 1030;
  constexpr int64_t kVocab = 2100;
  constexpr int64_t kWidth = 3;
  Draws draws(1);
  const std::vector<float> x = draws.normals(kTokens * kWidth, 8);  // Logits beyond exp's range.
  const std::vector<float> head = draws.normals(kVocab * kWidth, 2);
  const std::vector<float> d_logsumexp = draws.normals(kTokens);
  const std::vector<float> d_target_logits = draws.normals(kTokens);
  std::vector<float> targets(kTokens);
  std::vector<double> logsumexp(kTokens);
  std::vector<double> target_logits(kTokens);
  std::vector<double> dx(x.size());
  std::vector<double> d_head(head.size());
  for (int64_t t = 0; t < kTokens; ++t) {
    const int64_t target = t % 2 == 0 ? kVocab - 1 - t % 100 : draws.between(0, kVocab - 1);
    targets[t] = static_cast<float>(target);
    std::vector<double> logits(kVocab);
    double sum = 0;
    for (int64_t id = 0; id < kVocab; ++id) {
      for (int64_t e = 0; e < kWidth; ++e)
        logits[id] += double{x[t * kWidth + e]} * head[id * kWidth + e];
      sum += std::exp(logits[id]);
    }
    logsumexp[t] = std::log(sum);
    target_logits[t] = logits[target];
    for (int64_t id = 0; id < kVocab; ++id) {
      const double d =
          d_logsumexp[t] * std::exp(logits[id]) / sum + (id == target ? d_target_logits[t] : 0);
      for (int64_t e = 0; e < kWidth; ++e) {
        dx[t * kWidth + e] += d * head[id * kWidth + e];
        d_head[id * kWidth + e] += d * x[t * kWidth + e];
      }
    }
  }
  on_every_target([&] {
    const std::array inputs{Matrix(kTokens, x), Matrix(kVocab, head),
                            Matrix(kTokens, targets, DType::I32)};
    const kernels::LogitInputs in{inputs[0], inputs[1], inputs[2]};
    for (const bool is_joined : {false, true}) {
      const std::array out{Matrix(kTokens, 1), Matrix(kTokens, 1), Matrix(kTokens, kWidth),
                           Matrix(kVocab, kWidth)};
      const Matrix d_sums(kTokens, d_logsumexp), d_targets(kTokens, d_target_logits);
      const Matrix workspace =
          Matrix::workspace(is_joined ? cpu::logit_statistics_both_workspace(in)
                                      : cpu::logit_statistics_workspace(in));
      if (is_joined) {
        cpu::logit_statistics_both(in, out[0], out[1], d_sums, d_targets, out[2], out[3],
                                   Write::Overwrite, workspace.address());
      } else {
        cpu::logit_statistics_forward(in, out[0], out[1], workspace.address());
        cpu::logit_statistics_backward(in, out[0], d_sums, d_targets, out[2], out[3],
                                       Write::Overwrite, workspace.address());
      }
      EXPECT_TRUE(is_close(out[0].values(), logsumexp, 1e-5, 1));
      EXPECT_TRUE(is_close(out[1].values(), target_logits, 1e-5, 1));
      EXPECT_TRUE(is_close(out[2].values(), dx, 5e-5));
      EXPECT_TRUE(is_close(out[3].values(), d_head, 5e-5));
    }
  });
}

TEST(Logits, SumTheGradientOfBf16InF32) {
  constexpr int64_t kVocab = 600'000;  // Summed in bf16, most of its blocks would be lost.
  const std::array inputs{Matrix(1, std::vector<float>(2), DType::BF16),
                          Matrix(kVocab, std::vector<float>(2 * kVocab, 1)),
                          Matrix(1, std::vector{0.0F}, DType::I32)};
  const kernels::LogitInputs in{inputs[0], inputs[1], inputs[2]};
  const std::array out{Matrix(1, 1), Matrix(1, 1), Matrix(1, 2, DType::BF16), Matrix(kVocab, 2)};
  const Matrix workspace = Matrix::workspace(cpu::logit_statistics_workspace(in));
  cpu::logit_statistics_forward(in, out[0], out[1], workspace.address());
  cpu::logit_statistics_backward(in, out[0], Matrix(1, std::vector{1.0F}),
                                 Matrix(1, std::vector{0.0F}), out[2], out[3], Write::Overwrite,
                                 workspace.address());
  EXPECT_THAT(out[2].values(), testing::Each(testing::FloatNear(1, 5e-3F)));
}

TEST(Logits, WorkspaceStopsGrowingAtOneBlock) {
  const auto bytes = [](int64_t tokens, int64_t vocab) {
    return cpu::logit_statistics_workspace(
        {{{}, DType::F32, tokens, 64}, {{}, DType::F32, vocab, 64}});
  };
  EXPECT_EQ(bytes(1 << 20, 64000), bytes(4096, 32000));
  EXPECT_LE(bytes(1 << 20, 128000), bytes(4096, 32000));
  EXPECT_LT(bytes(4096, 32000), 16 << 20);
}

}  // namespace
}  // namespace braid::test
