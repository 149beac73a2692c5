// Cases for the embedding, RMSNorm, RoPE, logsumexp and the streams' similarity.

#include <fmt/format.h>

#include <cmath>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

using kernels::View;
using kernels::Write;

struct LayerShape {
  DType dtype;
  int64_t rows, columns, shift = 0;

  View normal(Trial& trial) const { return trial.normal(dtype, rows, columns, 1, 0, shift); }
  std::string describe() const {
    return fmt::format("{}, {} x {}{}", name_of(dtype), rows, columns, describe_shift(shift));
  }
};

/// Token ids by Zipf's law, so that some fill many segments of the sorted list and others are rare.
View zipf_tokens(Trial& t, int64_t count, int64_t vocabulary) {
  return t.given(DType::I32, count, 1, [=](int64_t i) {
    const double share = static_cast<double>(hash(3, i) % 4096) / 4096;
    const auto rank = static_cast<int64_t>(std::pow(static_cast<double>(vocabulary), share));
    return static_cast<double>(rank * 7 % vocabulary);
  });
}

/// The table has only the rows `shard` of the vocabulary.
void check_embedding(Trial& t, LayerShape shape, int64_t vocabulary, Range shard) {
  const View tokens = zipf_tokens(t, shape.rows, vocabulary);
  for (const DType dtype : {DType::F32, DType::BF16}) {
    const View y = shape.normal(t);
    t.kernels.embedding_forward(tokens, t.normal(dtype, shard.size(), shape.columns), y,
                                shard.begin);
    t.expect("y", y, 0);
  }
  const View dy = shape.normal(t);
  const Address workspace = t.workspace(t.workspaces.embedding_backward_workspace(dy));
  for (const Write write : {Write::Overwrite, Write::Accumulate}) {
    const View d_table = t.normal(DType::F32, shard.size(), shape.columns);
    t.kernels.embedding_backward(tokens, dy, d_table, write, shard.begin, workspace);
    t.expect("d_table", d_table);
  }
}

void add_embedding_cases(KernelCases& cases, DType dtype) {
  const auto add = [&](LayerShape shape, int64_t vocabulary, Range shard) {
    cases.push_back(
        {"embedding",
         fmt::format("{}, {} of {} vocabulary entries", shape.describe(), shard.size(), vocabulary),
         [=](Trial& t) { check_embedding(t, shape, vocabulary, shard); }});
  };
  add({dtype, 13, 24}, 37, {0, 37});
  add({dtype, 0, 24}, 37, {0, 37});
  add({dtype, 13, 24}, 37, {37, 37});
  add({dtype, 701, 136}, 50, {10, 40});
  add({dtype, 333, 29}, 300, {0, 200});
  add({dtype, 96, 16, 1}, 1, {0, 1});
  if (dtype == DType::BF16) add({dtype, 8'300, 8}, 256, {0, 256});  // Two batches.
}

void check_rms_norm(Trial& t, LayerShape shape) {
  constexpr float kEps = 0.01F;
  const View x = shape.normal(t), y = shape.normal(t), dy = shape.normal(t);
  const View norm_weight = t.normal(DType::F32, shape.columns, 1, 0.5, 1);
  t.kernels.rms_norm_forward(x, norm_weight, kEps, y);
  t.expect("y", y);
  const Address workspace = t.workspace(t.workspaces.rms_norm_backward_workspace(x, t.threads));
  for (const Write write : {Write::Overwrite, Write::Accumulate}) {
    const View dx = shape.normal(t), d_norm_weight = t.blank(DType::F32, shape.columns, 1);
    t.kernels.rms_norm_backward(x, norm_weight, kEps, dy, dx, write, d_norm_weight, workspace);
    t.expect("dx", dx);
    t.expect("d_norm_weight", d_norm_weight);
  }
}

void add_rms_norm_cases(KernelCases& cases, DType dtype) {
  const int64_t widest_held = (16 << 10) / size_of(dtype);
  const LayerShape shapes[] = {
      {dtype, 0, 24},     {dtype, 1, 24},          {dtype, 5, 0},
      {dtype, 150, 24},   {dtype, 13, 29},         {dtype, 7, 200, 1},
      {dtype, 11, 1'096}, {dtype, 4, widest_held}, {dtype, 5, widest_held + 40}};
  for (const LayerShape shape : shapes)
    cases.push_back({"rms_norm", shape.describe(), [=](Trial& t) { check_rms_norm(t, shape); }});
  // With so many rows, the tuner's second candidate has fewer blocks than the first.
  const LayerShape tall{dtype, 4'300, 8};
  add_candidates(cases, {"rms_norm", tall.describe(), [=](Trial& t) { check_rms_norm(t, tall); }},
                 2);
}

void add_rope_cases(KernelCases& cases, DType dtype) {
  const auto add = [&](int64_t seq_len, int64_t heads, int64_t head_size, ContextShard part,
                       int64_t shift, int64_t kept = 0, bool is_interleaved = false) {
    using enum kernels::RopeDirection;
    const kernels::RopeLayout layout{kept == 0 ? 0 : head_size, is_interleaved};
    const LayerShape shape{dtype, 3 * part.size(seq_len), heads * head_size, shift};
    cases.push_back({"rotate",
                     fmt::format("{}, {} of {} channels{}", shape.describe(), head_size - kept,
                                 head_size, is_interleaved ? ", interleaved" : ""),
                     [=](Trial& t) {
                       const View table = t.normal(DType::F32, seq_len, head_size - kept);
                       const View x = shape.normal(t), y = shape.normal(t), own = shape.normal(t);
                       const View placed = shape.normal(t);
                       const View positions = t.given(DType::I32, x.rows, 1, [=](int64_t i) {
                         return static_cast<double>(i * i % seq_len);
                       });
                       t.kernels.apply_rope({Forward, part, layout}, x, table, {}, y);
                       t.kernels.apply_rope({Backward, part, layout}, own, table, {}, own);
                       t.kernels.apply_rope({Forward, part, layout}, x, table, positions, placed);
                       t.expect("y at given positions", placed);
                       t.expect("y", y);
                       t.expect("rotated back in place", own);
                     }});
  };
  add(13, 6, 4, {}, 0);
  add(13, 0, 4, {}, 0);
  add(1, 2, 4, {1, 2}, 0);
  add(45, 3, 64, {1, 3}, 0);
  add(21, 2, 16, {0, 2}, 1);
  add(7, 2, 32, {}, 0, 0, true);
  for (const bool is_interleaved : {false, true}) {
    add(9, 2, 192, {1, 2}, 0, 128, is_interleaved);
    add(9, 3, 13, {}, 0, 7, is_interleaved);
    add(9, 0, 13, {}, 0, 7, is_interleaved);
  }
}

void add_rope_table_cases(KernelCases& cases) {
  const auto add = [&](Rope rope, int64_t seq_len, int64_t head_size) {
    cases.push_back({"rotary_table", fmt::format("{} x {}", seq_len, head_size), [=](Trial& t) {
                       const View table = t.blank(DType::F32, seq_len, head_size);
                       t.kernels.rope_table(rope, table);
                       t.expect("table", table, 2e-7);
                     }});
  };
  add({10'000}, 20'000, 6);
  add({500'000, 8, 64, 1, 4}, 13, 300);
  add({.theta = 10'000, .factor = 40, .length = 4096, .type = RopeType::Yarn}, 13, 64);
}

void check_logsumexp(Trial& t, int64_t rows, int64_t parts) {
  // A rank that has no vocabulary entries gives minus infinity.
  const View columns = t.given(DType::F32, rows, parts, [=](int64_t i) -> double {
    return i == 20 ? NAN : i % 7 == 1 && parts > 1 ? -INFINITY : 100 + 3 * normal(4, i);
  });
  const View y = t.blank(DType::F32, rows, 1), taken = t.blank(DType::F32, rows, 1);
  const View placed = t.blank(DType::F32, rows, parts),
             d_columns = t.blank(DType::F32, rows, parts);
  t.kernels.place_column(t.normal(DType::F32, rows, 1), parts / 2, placed);
  t.kernels.take_column(columns, parts - 1, taken);
  t.kernels.logsumexp_forward(columns, y);
  t.kernels.logsumexp_backward(columns, t.normal(DType::F32, rows, 1, 0.1, 105),
                               t.normal(DType::F32, rows, 1), d_columns);
  t.expect("placed", placed, 0);
  t.expect("taken", taken, 0);
  t.expect("y", y, 3e-7);
  t.expect("d_columns", d_columns);
}

void check_similarity(Trial& t, LayerShape shape, int count) {
  const int64_t width = shape.columns / count;
  const View streams = t.given(shape.dtype, shape.rows, shape.columns, [=](int64_t i) -> double {
    return i / width == 3 ? 0 : 0.5 + normal(5, i);
  });
  const View similarity = t.blank(DType::F64, shape.rows, 1);
  t.kernels.stream_similarity(streams, count, similarity);
  t.expect("similarity", similarity, 1e-12);
}

}  // namespace

KernelCase logsumexp_case() {
  return {"log sums", "f32, 300 x 3", [](Trial& t) { check_logsumexp(t, 300, 3); }};
}

KernelCases layer_cases() {
  KernelCases cases;
  for (const DType dtype : {DType::F32, DType::BF16}) {
    add_embedding_cases(cases, dtype);
    add_rms_norm_cases(cases, dtype);
    add_rope_cases(cases, dtype);
    for (const LayerShape shape : {LayerShape{dtype, 0, 12}, {dtype, 5, 12}, {dtype, 9, 600}}) {
      const int count = shape.columns > 12 ? 4 : 3;
      cases.push_back({"stream_similarity", shape.describe(),
                       [=](Trial& t) { check_similarity(t, shape, count); }});
    }
  }
  add_rope_table_cases(cases);
  for (const LayerShape shape : {LayerShape{DType::F32, 0, 2}, {DType::F32, 13, 1}}) {
    cases.push_back({"log sums", shape.describe(),
                     [=](Trial& t) { check_logsumexp(t, shape.rows, shape.columns); }});
  }
  cases.push_back(logsumexp_case());
  return cases;
}

}  // namespace braid::check
