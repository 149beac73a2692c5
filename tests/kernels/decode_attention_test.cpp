#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/threads.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

/// Compares four query heads on two key-value heads with the definition.
void check_decode_attention(const kernels::AttentionShape& shape, DType dtype, float deviation) {
  const int64_t keys = shape.seq_len;
  const int64_t width = shape.head_dim;
  const int64_t value_width = shape.value_dim == 0 ? width : shape.value_dim;
  const double scale = shape.scale == 0 ? 1 / std::sqrt(width) : shape.scale;
  const int64_t first = shape.window == 0 ? 0 : std::max<int64_t>(keys - shape.window, 0);
  Draws draws(keys);
  const Matrix query(1, draws.normals(4 * width, deviation), dtype);
  const Matrix cached_keys(keys, draws.normals(keys * 2 * width), dtype);
  const Matrix cached_values(keys, draws.normals(keys * 2 * value_width), dtype);
  const std::vector<float> q = query.values();
  const std::vector<float> k = cached_keys.values();
  const std::vector<float> v = cached_values.values();

  std::vector<double> wanted(4 * value_width);
  for (int64_t head = 0; head < 4; ++head) {
    double total = 0;
    for (int64_t key = first; key < keys; ++key) {
      const int64_t at = key * 2 + head / 2;
      double score = 0;
      for (int64_t i = 0; i < width; ++i) score += scale * q[head * width + i] * k[at * width + i];
      total += std::exp(score);
      for (int64_t i = 0; i < value_width; ++i)
        wanted[head * value_width + i] += std::exp(score) * v[at * value_width + i];
    }
    for (int64_t i = 0; i < value_width; ++i) wanted[head * value_width + i] /= total;
  }

  on_every_target([&] {
    const kernels::Qkv in{query, cached_keys, cached_values};
    const Matrix y(1, 4 * value_width, dtype);
    const Matrix workspace =
        Matrix::workspace(cpu::decode_attention_workspace(shape, in, cpu::thread_count()));
    cpu::decode_attention(shape, in, y, workspace.address());
    EXPECT_TRUE(is_close(y.values(), wanted, dtype == DType::F32 ? 5e-5 : 1e-2)) << keys;
  });
}

TEST(DecodeAttention, FollowsTheDefinition) {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const int64_t keys : {1, 2, 7, 101}) check_decode_attention({keys, 70}, dtype, 2);
  }
}

TEST(DecodeAttention, TakesAWindowAScaleAndValuesOfAnotherWidth) {
  for (const int64_t keys : {4, 5, 6, 40})
    check_decode_attention({keys, 12, {}, 5, 21, 0.5F}, DType::F32, 1);
}

TEST(DecodeAttention, TakesScoresWhoseExponentialsOverflow) {
  check_decode_attention({50, 16}, DType::F32, 80);
}

}  // namespace
}  // namespace braid::test
