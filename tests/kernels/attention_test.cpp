#include "braid/backend/cpu/kernels/kernels.h"

#include "braid/backend/cpu/threads.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

struct AttentionCase {
  int64_t sequences, seq_len, heads, kv_heads, width;
};

struct Results {
  Doubles y, dq, dk, dv;
};

/// One query at a time, from the definition.
Results reference_attention(const AttentionCase& p, const Floats& q, const Floats& k,
                            const Floats& v, const Floats& dy) {
  Results r{Doubles(q.size()), Doubles(q.size()), Doubles(k.size()), Doubles(k.size())};
  const double scale = 1 / std::sqrt(p.width);
  for (int64_t query = 0; query < p.sequences * p.seq_len * p.heads; ++query) {
    const int64_t token = query / p.heads;
    const int64_t count = token % p.seq_len + 1;
    const int64_t at = query * p.width;
    const auto key = [&](int64_t i) {
      return ((token - i) * p.kv_heads + query % p.heads / (p.heads / p.kv_heads)) * p.width;
    };
    Doubles weights(count);
    Doubles d_weights(count);
    double total = 0;
    double mean = 0;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t e = 0; e < p.width; ++e) {
        weights[i] += scale * q[at + e] * k[key(i) + e];
        d_weights[i] += double{dy[at + e]} * v[key(i) + e];
      }
      total += weights[i] = std::exp(weights[i]);
      mean += weights[i] * d_weights[i];
    }
    for (int64_t i = 0; i < count; ++i) {
      const double weight = weights[i] / total;
      const double d_score = scale * weight * (d_weights[i] - mean / total);
      for (int64_t e = 0; e < p.width; ++e) {
        r.y[at + e] += weight * v[key(i) + e];
        r.dv[key(i) + e] += weight * dy[at + e];
        r.dq[at + e] += d_score * k[key(i) + e];
        r.dk[key(i) + e] += d_score * q[at + e];
      }
    }
  }
  return r;
}

void check_attention(const AttentionCase& p, DType dtype, double tolerance) {
  Draws draws(p.seq_len);
  const int64_t tokens = p.sequences * p.seq_len;
  const auto draw = [&](int64_t heads) {
    return Matrix(tokens, draws.normals(tokens * heads * p.width, 1.5F), dtype);
  };
  const auto blank = [&](int64_t heads) { return Matrix(tokens, heads * p.width, dtype); };
  const Matrix q = draw(p.heads);
  const Matrix k = draw(p.kv_heads);
  const Matrix v = draw(p.kv_heads);
  const Matrix dy = draw(p.heads);
  const Results expected = reference_attention(p, q.values(), k.values(), v.values(), dy.values());
  on_every_target([&] {
    const kernels::AttentionShape shape{p.seq_len, p.width};
    const int threads = cpu::thread_count();
    const Matrix y = blank(p.heads);
    const Matrix dq = blank(p.heads);
    const Matrix dk = blank(p.kv_heads);
    const Matrix dv = blank(p.kv_heads);
    const Matrix logsumexp(tokens, p.heads);
    cpu::attention_forward(
        shape, {q, k, v}, {}, y, logsumexp,
        Matrix::workspace(cpu::attention_forward_workspace(shape, {q, k, v}, threads)).address());
    cpu::attention_backward(
        shape, {q, k, v}, {}, y, logsumexp, dy, {dq, dk, dv},
        Matrix::workspace(cpu::attention_backward_workspace(shape, {q, k, v}, threads)).address());
    EXPECT_TRUE(is_close(y.values(), expected.y, tolerance));
    EXPECT_TRUE(is_close(dq.values(), expected.dq, tolerance));
    EXPECT_TRUE(is_close(dk.values(), expected.dk, tolerance));
    EXPECT_TRUE(is_close(dv.values(), expected.dv, tolerance));
  });
}

TEST(Attention, MatchesTheDefinition) {
  // The third and fourth have fewer heads than threads.
  for (const AttentionCase& p : {AttentionCase{2, 1, 2, 2, 2}, AttentionCase{3, 13, 6, 3, 4},
                                 AttentionCase{1, 200, 2, 1, 22}, AttentionCase{1, 65, 2, 2, 80},
                                 AttentionCase{2, 128, 2, 2, 64}}) {
    SCOPED_TRACE(fmt::format("seq_len {}", p.seq_len));
    check_attention(p, DType::F32, 1e-5);
    check_attention(p, DType::BF16, 1e-2);
  }
}

TEST(Attention, WorkspaceIsLinearInTheSequence) {
  for (const auto workspace :
       {cpu::attention_forward_workspace, cpu::attention_backward_workspace}) {
    EXPECT_LT(workspace({8192, 64}, {}, 2), 2 * workspace({4096, 64}, {}, 2));
    EXPECT_LT(workspace({4096, 64}, {}, 1), 4096 * 4096 * 4 / 10);
  }
}

}  // namespace
}  // namespace braid::test
