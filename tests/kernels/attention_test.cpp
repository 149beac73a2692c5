#include <atomic>

#include "braid/backend/cpu/kernels/attention/tasks.h"
#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/threads.h"
#include "braid/check/compare.h"
#include "support/checks.h"
#include "support/device.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using kernels::AttentionShape;
using kernels::View;

struct AttentionCase {
  int64_t sequences, heads, kv_heads;
  AttentionShape shape;
  /// The lengths of the documents, over and over. With none, there are no positions.
  std::vector<int64_t> documents;

  int64_t tokens() const { return sequences * shape.seq_len; }

  /// The tokens of whole sequences that a shard's rows hold.
  std::vector<int64_t> tokens_of(ContextShard shard) const {
    std::vector<int64_t> all;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      for (const Range chunk : shard.positions(shape.seq_len)) {
        for (int64_t place = chunk.begin; place < chunk.end; ++place)
          all.push_back(sequence * shape.seq_len + place);
      }
    }
    return all;
  }
  std::vector<int64_t> query_tokens() const { return tokens_of(shape.part); }
  std::vector<int64_t> key_tokens() const {
    std::vector<int64_t> all;
    for (int64_t shard = 0; shard < shape.part.count; ++shard)
      std::ranges::copy(tokens_of({shard, shape.part.count}), std::back_inserter(all));
    return all;
  }
};

/// Operands and results have whole sequences, in order.
struct AttentionOperands {
  Floats positions, q, k, v, dy;
};

struct AttentionResults {
  Doubles y, dq, dk, dv;
};

AttentionOperands draw_operands(const AttentionCase& p, DType dtype) {
  Draws draws(p.tokens());
  Floats positions;
  for (int64_t token = 0, left = 0, document = 0; token < p.tokens(); ++token, --left) {
    const bool starts = left == 0 || token % p.shape.seq_len == 0;
    positions.push_back(starts ? 0 : positions.back() + 1);
    if (!starts) continue;
    left = p.documents.empty() ? p.shape.seq_len : p.documents[document++ % p.documents.size()];
  }
  const auto draw = [&](int64_t columns) {
    return Matrix(p.tokens(), draws.normals(p.tokens() * columns, 1.5F), dtype).values();
  };
  const int64_t width = p.shape.head_dim, value_width = p.shape.value_width();
  return {positions, draw(p.heads * width), draw(p.kv_heads * width),
          draw(p.kv_heads * value_width), draw(p.heads * value_width)};
}

/// One query of the shard at a time, from the definition.
AttentionResults reference_attention(const AttentionCase& p, const AttentionOperands& in) {
  const auto& [positions, q, k, v, dy] = in;
  AttentionResults r{Doubles(dy.size()), Doubles(q.size()), Doubles(k.size()), Doubles(v.size())};
  const int64_t width = p.shape.head_dim, value_width = p.shape.value_width();
  const double scale = p.shape.scale == 0 ? 1 / std::sqrt(width) : p.shape.scale;
  for (const int64_t token : p.query_tokens()) {
    int64_t count = static_cast<int64_t>(positions[token]) + 1;
    if (p.shape.window > 0) count = std::min(count, p.shape.window);
    for (int64_t head = 0; head < p.heads; ++head) {
      const int64_t query = token * p.heads + head;
      const auto key = [&](int64_t i) {
        return (token - i) * p.kv_heads + head / (p.heads / p.kv_heads);
      };
      Doubles weights(count);
      Doubles d_weights(count);
      double total = 0;
      double mean = 0;
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t e = 0; e < width; ++e)
          weights[i] += scale * q[query * width + e] * k[key(i) * width + e];
        for (int64_t e = 0; e < value_width; ++e)
          d_weights[i] += double{dy[query * value_width + e]} * v[key(i) * value_width + e];
        total += weights[i] = std::exp(weights[i]);
        mean += weights[i] * d_weights[i];
      }
      for (int64_t i = 0; i < count; ++i) {
        const double weight = weights[i] / total;
        const double d_score = scale * weight * (d_weights[i] - mean / total);
        for (int64_t e = 0; e < value_width; ++e) {
          r.y[query * value_width + e] += weight * v[key(i) * value_width + e];
          r.dv[key(i) * value_width + e] += weight * dy[query * value_width + e];
        }
        for (int64_t e = 0; e < width; ++e) {
          r.dq[query * width + e] += d_score * k[key(i) * width + e];
          r.dk[key(i) * width + e] += d_score * q[query * width + e];
        }
      }
    }
  }
  return r;
}

template <class T>
Doubles rows_for(const AttentionCase& p, const std::vector<T>& whole,
                 const std::vector<int64_t>& tokens) {
  const int64_t columns = std::ssize(whole) / p.tokens();
  Doubles rows;
  for (const int64_t token : tokens)
    rows.insert(rows.end(), whole.begin() + token * columns, whole.begin() + (token + 1) * columns);
  return rows;
}

/// Both passes on the tests' device, with the results in the kernels' rows.
AttentionResults run_attention(const AttentionCase& p, const AttentionOperands& all, DType dtype,
                               int threads = cpu::thread_count()) {
  const auto work = [&](check::Trial& t) {
    const auto given = [&](const Floats& whole, const std::vector<int64_t>& tokens, DType type) {
      const Doubles rows = rows_for(p, whole, tokens);
      return t.given(type, std::ssize(tokens), std::ssize(whole) / p.tokens(),
                     [&](int64_t i) { return rows[i]; });
    };
    std::vector<View> guards;  // Nothing may be written past an output's end.
    const auto output = [&](const View& like) {
      constexpr int64_t kGuardRows = 64;
      const View view = t.blank(like.dtype, like.rows + kGuardRows, like.columns);
      guards.push_back(view.slice({like.rows, view.rows}));
      return view.slice({0, like.rows});
    };
    const auto workspace = [&](int64_t bytes) {
      return output({{}, DType::F32, ceil_div(bytes, 4), 1}).address;
    };
    const kernels::Qkv in{given(all.q, p.query_tokens(), dtype),
                          given(all.k, p.key_tokens(), dtype), given(all.v, p.key_tokens(), dtype)};
    const View positions =
        p.documents.empty() ? View{} : given(all.positions, p.query_tokens(), DType::I32);
    const View dy = given(all.dy, p.query_tokens(), dtype), y = output(dy);
    const View logsumexp = output({{}, DType::F32, y.rows, p.heads});
    const kernels::Qkv gradients{output(in.q), output(in.k), output(in.v)};
    AttentionShape planned = p.shape;
    planned.part = {};
    t.kernels.attention_forward(
        p.shape, in, positions, y, logsumexp,
        workspace(t.workspaces.attention_forward_workspace(planned, in, t.threads)));
    t.kernels.attention_backward(
        p.shape, in, positions, y, logsumexp, dy, gradients,
        workspace(t.workspaces.attention_backward_workspace(planned, in, t.threads)));
    for (const View& view : {y, gradients.q, gradients.k, gradients.v}) t.expect("result", view);
    for (const View& view : guards) t.expect("guard", view);
  };
  const std::unique_ptr<backend::Backend> opened = backend::open(test_device_kind());
  const std::unique_ptr<Stream> stream = opened->make_compute_stream(threads);
  const auto numbers =
      check::CaseRunner(*opened, backend::target_of(test_device_kind(), dtype, threads), *stream)
          .run(work);
  for (size_t i = 4; i < numbers.size(); ++i)
    EXPECT_TRUE(std::ranges::all_of(numbers[i].values, [](double x) { return std::isnan(x); }));
  return {numbers[0].values, numbers[1].values, numbers[2].values, numbers[3].values};
}

void check_attention(const AttentionCase& p) {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    SCOPED_TRACE(fmt::format("{}, seq_len {}, part {} of {}", name_of(dtype), p.shape.seq_len,
                             p.shape.part.index, p.shape.part.count));
    // bf16 units take the weights, and the gradients of the scores, in bf16.
    const double tolerance = dtype == DType::F32 ? 1e-5 : 2e-2;
    const AttentionOperands operands = draw_operands(p, dtype);
    const AttentionResults expected = reference_attention(p, operands);
    on_every_target([&] {
      const AttentionResults actual = run_attention(p, operands, dtype);
      EXPECT_TRUE(is_close(actual.y, rows_for(p, expected.y, p.query_tokens()), tolerance));
      EXPECT_TRUE(is_close(actual.dq, rows_for(p, expected.dq, p.query_tokens()), tolerance));
      EXPECT_TRUE(is_close(actual.dk, rows_for(p, expected.dk, p.key_tokens()), tolerance));
      EXPECT_TRUE(is_close(actual.dv, rows_for(p, expected.dv, p.key_tokens()), tolerance));
    });
  }
}

TEST(Attention, MatchesTheDefinition) {
  // The third and fourth have fewer heads than threads.
  for (const AttentionCase& p : {AttentionCase{2, 2, 2, {1, 2}},
                                 {3, 6, 3, {13, 4}},
                                 {1, 2, 1, {200, 22}},
                                 {1, 2, 2, {65, 80}},
                                 {2, 2, 2, {128, 64}},
                                 {2, 2, 1, {150, 8, {1, 3}}}}) {
    check_attention(p);
  }
}

/// Sequences of up to six blocks, of which half are in context shards.
AttentionCase draw_attention_case(Draws& draws) {
  const int64_t kv_heads = draws.between(1, 2);
  const int64_t shards = draws.between(0, 1) == 0 ? 1 : draws.between(2, 4);
  return {draws.between(1, 2),
          kv_heads * draws.between(1, 2),
          kv_heads,
          {draws.between(1, 380), 4 * draws.between(1, 4), {draws.between(0, shards - 1), shards}}};
}

/// A third of them have one token.
std::vector<int64_t> draw_documents(Draws& draws, int64_t longest) {
  std::vector<int64_t> lengths(50);
  for (int64_t& length : lengths) length = draws.between(0, 2) == 0 ? 1 : draws.between(1, longest);
  return lengths;
}

TEST(Attention, SeesOnlyItsOwnDocument) {
  Draws draws(1);
  for (const int64_t longest : {1, 3, 20, 40, 70, 70, 150, 150, 150, 300, 300, 300}) {
    AttentionCase p = draw_attention_case(draws);
    p.documents = draw_documents(draws, longest);
    check_attention(p);
  }
}

TEST(Attention, DocumentsMayBeginAtTheEdgesOfBlocks) {
  // They begin at 32, 64, 128 and 256; and then at 63, 64, 65, 127, 129, 255 and 257.
  for (const std::vector<int64_t>& documents :
       {std::vector<int64_t>{32, 32, 64, 128}, {63, 1, 1, 62, 2, 126, 2}}) {
    check_attention({1, 1, 1, {300, 8}, documents});
    // The chunks of the shards begin at those edges too.
    for (const int64_t shard : {0, 1}) check_attention({1, 1, 1, {256, 8, {shard, 2}}, documents});
  }
}

TEST(Attention, SeesOnlyItsWindow) {
  Draws draws(2);
  for (const int64_t window : {1, 2, 31, 64, 65, 128, 200, 1000}) {
    SCOPED_TRACE(window);
    AttentionCase p = draw_attention_case(draws);
    p.shape.window = window;
    check_attention(p);
    p.documents = draw_documents(draws, 2 * window);
    check_attention(p);
  }
}

TEST(Attention, ValuesHaveAWidthOfTheirOwnAndScoresAScale) {
  for (const AttentionCase& p : {AttentionCase{2, 4, 2, {70, 7, {}, 0, 3}},
                                 {1, 2, 1, {130, 5, {1, 2}, 40, 21, 0.3F}, {50, 1, 70}},
                                 {1, 4, 1, {130, 24, {}, 0, 16, 0.125F}},
                                 {1, 2, 1, {20, 8, {}, 0, 136}},
                                 {1, 2, 2, {70, 192, {}, 0, 128, 0.05F}}}) {
    SCOPED_TRACE(p.shape.value_dim);
    check_attention(p);
  }
}

TEST(Attention, HasTheSameBitsForOneDocumentAsWithoutPositions) {
  AttentionCase p{2, 2, 1, {200, 16, {0, 2}}};
  for (const DType dtype : {DType::F32, DType::BF16}) {
    p.documents = {};
    const AttentionOperands operands = draw_operands(p, dtype);
    const AttentionResults without = run_attention(p, operands, dtype);
    p.documents = {p.shape.seq_len};
    const AttentionResults with = run_attention(p, operands, dtype);
    EXPECT_EQ(std::tie(with.y, with.dq, with.dk, with.dv),
              std::tie(without.y, without.dq, without.dk, without.dv));
  }
}

TEST(Attention, HasTheSameBitsOnAnyNumberOfThreads) {
  // The tiles have from eight blocks to one, and slots are used again.
  const AttentionCase p{3, 4, 2, {1100, 6}, {700, 3, 250}};
  for (const DType dtype : {DType::F32, DType::BF16}) {
    const AttentionOperands operands = draw_operands(p, dtype);
    const AttentionResults one = run_attention(p, operands, dtype, 1);
    EXPECT_TRUE(is_close(one.dk, reference_attention(p, operands).dk, 2e-2));
    for (const int threads : {2, 5, 32}) {
      const AttentionResults many = run_attention(p, operands, dtype, threads);
      EXPECT_EQ(std::tie(many.y, many.dq, many.dk, many.dv),
                std::tie(one.y, one.dq, one.dk, one.dv))
          << threads;
    }
  }
}

TEST(Attention, TilesCoverEachVisibleBlockOnceAndSkipTheOthers) {
  // One sequence is one document, and the other has eight.
  constexpr int64_t kSeqLen = 4096;
  Floats values(2 * kSeqLen);
  for (int64_t i = 0; i < 2 * kSeqLen; ++i)
    values[i] = static_cast<float>(i < kSeqLen ? i : i % 512);
  const Matrix positions(2 * kSeqLen, values, DType::I32);
  const View x{{}, DType::F32, 2 * kSeqLen, 64};
  const cpu::BlockedBatch batch({kSeqLen, 64}, {x, x, x}, positions);
  std::atomic<int64_t> visited = 0, in_vain = 0;
  cpu::run_tiles(batch, [&](const cpu::Tile& tile, int) {
    int64_t own = 0;
    for (int64_t i = tile.queries.begin; i < tile.queries.end; ++i)
      own += intersect(batch.sequence_of(tile.group).seen_by(batch.blocks[i]), tile.keys).size();
    visited += own;
    in_vain += own == 0 ? 1 : 0;
  });
  EXPECT_EQ(visited, 64 * 65 / 2 + 8 * (8 * 9 / 2));
  EXPECT_EQ(in_vain, 0);
}

TEST(Attention, NoThreadHasACopyOfASequence) {
  // Llama 3 8B's heads, on 128k tokens.
  constexpr int64_t kSeqLen = 1 << 17;
  const View q{{}, DType::BF16, kSeqLen, 4096}, k{{}, DType::BF16, kSeqLen, 1024};
  for (const auto workspace :
       {cpu::attention_forward_workspace, cpu::attention_backward_workspace}) {
    EXPECT_LT(workspace({kSeqLen, 128}, {q, k, k}, 64), q.bytes() + (64 << 20));
  }
}

}  // namespace
}  // namespace braid::test
