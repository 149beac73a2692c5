#include <fmt/format.h>

#include <cmath>
#include <string>
#include <vector>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

enum class AttentionOddity : uint8_t {
  None,
  Unaligned,   ///< Each operand begins one element into its allocation.
  NanKey,      ///< One channel of the second sequence's first key.
  NanSequence  ///< All of the second sequence's inputs.
};

struct AttentionCase {
  int64_t sequences, seq_len, heads, kv_heads, head_dim;
  ContextShard part{};
  AttentionOddity oddity = AttentionOddity::None;
  int64_t longest_document = 0;  ///< With 0, there are no positions.
  int64_t window = 0, value_dim = 0;
  float scale = 0;

  AttentionCase in_documents(int64_t longest) const {
    AttentionCase changed = *this;
    changed.longest_document = longest;
    return changed;
  }

  AttentionCase in_window(int64_t keys) const {
    AttentionCase changed = *this;
    changed.window = keys;
    return changed;
  }
  AttentionCase with_values(int64_t width, float score_scale = 0) const {
    AttentionCase changed = *this;
    changed.value_dim = width;
    changed.scale = score_scale;
    return changed;
  }

  /// The shard's positions, in documents of drawn lengths. A third of them have one token.
  kernels::View positions(Trial& trial) const {
    if (longest_document == 0) return {};
    std::vector<double> whole(sequences * seq_len);
    for (int64_t token = 0, left = 0; token < std::ssize(whole); ++token, --left) {
      if (left > 0 && token % seq_len > 0) {
        whole[token] = whole[token - 1] + 1;
      } else {
        const auto length = 1 + static_cast<int64_t>(hash('l', token) % longest_document);
        left = hash('1', token) % 3 == 0 ? 1 : length;
      }
    }
    const int64_t size = part.size(seq_len);
    return trial.given(DType::I32, sequences * size, 1, [&](int64_t row) {
      return whole[row / size * seq_len + part.position(seq_len, row)];
    });
  }

  std::string describe(DType dtype) const {
    constexpr std::array kOddities = {"", ", unaligned", ", a NaN key", ", a sequence of NaNs"};
    std::string text =
        fmt::format("{}, part {} of {} of {} x {} tokens, {} and {} heads of {}{}", name_of(dtype),
                    part.index + 1, part.count, sequences, seq_len, heads, kv_heads, head_dim,
                    kOddities.at(static_cast<size_t>(oddity)));
    if (longest_document > 0) text += fmt::format(", documents of up to {}", longest_document);
    if (window > 0) text += fmt::format(", a window of {}", window);
    if (value_dim > 0) text += fmt::format(", values of {}", value_dim);
    if (scale > 0) text += fmt::format(", scale {}", scale);
    return text;
  }

  KernelCase with_dtype(DType dtype) const {
    return {"attention", describe(dtype), [*this, dtype](Trial& trial) { run(trial, dtype); }};
  }

  void run(Trial& trial, DType dtype) const {
    using kernels::View;
    const int64_t tokens = sequences * part.size(seq_len);
    const int64_t all_tokens = sequences * seq_len;
    const auto matrix = [&](int64_t rows, int64_t columns, const auto& value) {
      return trial.given(dtype, rows, columns, value, oddity == AttentionOddity::Unaligned ? 1 : 0);
    };
    const auto output = [&](int64_t rows, int64_t columns) {
      return matrix(rows, columns, [](int64_t) { return NAN; });
    };
    // Scores deviate by about two, so that single keys matter and the running maxima keep rising.
    const auto input = [&](char name, int64_t rows, int64_t columns) {
      const int64_t in_sequence = seq_len * columns;
      return matrix(rows, columns, [&](int64_t i) -> double {
        if (oddity == AttentionOddity::NanKey && name == 'k' && i == in_sequence) return NAN;
        if (oddity == AttentionOddity::NanSequence && i / in_sequence == 1) return NAN;
        return 1.4 * normal(name, i);
      });
    };

    const kernels::AttentionShape shape{seq_len, head_dim, part, window, value_dim, scale};
    const kernels::Qkv in{input('q', tokens, heads * head_dim),
                          input('k', all_tokens, kv_heads * head_dim),
                          input('v', all_tokens, kv_heads * shape.value_width())};
    const View in_document = positions(trial);
    const View dy = input('y', tokens, heads * shape.value_width());
    const View y = output(tokens, dy.columns);
    const View logsumexp = trial.blank(DType::F32, tokens, heads);
    const kernels::Qkv gradients{output(tokens, in.q.columns), output(all_tokens, in.k.columns),
                                 output(all_tokens, in.v.columns)};
    trial.kernels.attention_forward(
        shape, in, in_document, y, logsumexp,
        trial.workspace(trial.workspaces.attention_forward_workspace(shape, in, trial.threads)));
    trial.kernels.attention_backward(
        shape, in, in_document, y, logsumexp, dy, gradients,
        trial.workspace(trial.workspaces.attention_backward_workspace(shape, in, trial.threads)));

    // Tensor cores take the weights in bf16, and the gradients depend on how y was rounded.
    const double tolerance = dtype == DType::BF16 ? 5e-2 : 5e-5;
    trial.expect("y", y, dtype == DType::BF16 ? 2e-2 : 2e-5);
    // In bf16, the devices may round an element of a rotated query or key to different sides.
    trial.expect("logsumexp", logsumexp, dtype == DType::BF16 ? 2e-3 : 2e-5);
    trial.expect("dq", gradients.q, tolerance);
    trial.expect("dk", gradients.k, tolerance);
    trial.expect("dv", gradients.v, tolerance);
  }
};

}  // namespace

KernelCase attention_case(DType dtype, int64_t head_dim, int64_t value_dim, int64_t window) {
  if (window == 1) window = 2;  // With one key, dq and dk would be nothing but rounding.
  return AttentionCase{1, 140, 2, 1, head_dim}.with_values(value_dim).in_window(window).with_dtype(
      dtype);
}

KernelCases attention_cases() {
  using enum AttentionOddity;
  KernelCases cases;
  const auto add = [&](std::initializer_list<DType> dtypes,
                       std::initializer_list<AttentionCase> list) {
    for (const DType dtype : dtypes) {
      for (const AttentionCase& one : list) cases.push_back(one.with_dtype(dtype));
    }
  };
  add({DType::F32, DType::BF16},
      {{3, 13, 6, 3, 4},
       {2, 70, 1, 1, 6},
       {1, 66, 2, 1, 160},
       {2, 37, 2, 2, 16, {}, Unaligned},
       // GQA groups in two even splits, and in three uneven ones.
       {1, 128, 4, 1, 2},
       {2, 110, 7, 1, 8},
       // More than one band of blocks.
       {5, 6, 53, 53, 8, {0, 2}},
       // Zigzag chunks of two sizes and of two tiles, chunks that meet, an empty chunk or shard.
       {2, 263, 2, 1, 8, {0, 2}},
       {2, 100, 2, 2, 24, {1, 3}},
       {2, 45, 2, 1, 8, {2, 3}},
       {3, 5, 2, 1, 8, {1, 4}},
       {2, 3, 2, 1, 8, {3, 4}},
       // No heads, and no sequences.
       {2, 13, 0, 0, 8},
       {0, 13, 2, 1, 8},
       {3, 21, 2, 2, 8, {}, NanKey},
       {3, 21, 2, 1, 8, {}, NanSequence}});
  add({DType::F32}, {{1, 130, 1, 1, 64}, {1, 9, 1, 1, 1000}, {1, 20, 1, 1, 134}});
  // Each width of the tensor cores' tiles, full and padded.
  add({DType::BF16}, {{1, 256, 1, 1, 32},
                      {1, 530, 1, 1, 16, {1, 2}},
                      {2, 50, 2, 1, 40},
                      {1, 270, 2, 1, 64},
                      {2, 50, 2, 1, 80, {0, 2}},
                      {1, 200, 1, 1, 96},
                      {2, 50, 2, 1, 104},
                      {1, 270, 2, 1, 128}});
  // Documents within a tile and across several, in shards, and in GQA splits. If all had one
  // token, dq and dk would be nothing but rounding.
  add({DType::F32, DType::BF16}, {AttentionCase{2, 70, 2, 1, 8}.in_documents(2),
                                  AttentionCase{2, 150, 4, 1, 6}.in_documents(20),
                                  AttentionCase{1, 400, 1, 1, 16}.in_documents(250),
                                  AttentionCase{2, 263, 2, 1, 8, {0, 2}}.in_documents(150),
                                  AttentionCase{2, 100, 2, 2, 24, {1, 3}}.in_documents(50),
                                  AttentionCase{2, 3, 2, 1, 8, {3, 4}}.in_documents(2)});
  add({DType::BF16}, {AttentionCase{1, 270, 2, 1, 64}.in_documents(120),
                      AttentionCase{1, 200, 1, 1, 96}.in_documents(90),
                      AttentionCase{1, 270, 1, 1, 128}.in_documents(140)});
  // Windows of two keys, within a tile, across several, and with documents in shards.
  add({DType::F32, DType::BF16},
      {AttentionCase{1, 70, 2, 1, 8}.in_window(2), AttentionCase{2, 150, 4, 1, 8}.in_window(19),
       AttentionCase{1, 330, 1, 1, 16}.in_window(129),
       AttentionCase{2, 263, 2, 1, 8, {0, 2}}.in_documents(150).in_window(64)});
  // Values narrower and wider than keys, in GQA splits, in other slabs, and with a scale.
  add({DType::F32, DType::BF16}, {AttentionCase{2, 37, 2, 1, 22}.with_values(10, 0.3F),
                                  AttentionCase{2, 13, 0, 0, 22}.with_values(10).in_window(5),
                                  AttentionCase{1, 128, 4, 1, 8}.with_values(40),
                                  AttentionCase{2, 50, 2, 2, 48, {1, 2}}.with_values(32, 0.1F),
                                  AttentionCase{1, 20, 2, 1, 12}.with_values(140),
                                  AttentionCase{1, 140, 2, 1, 192}.with_values(128)});
  add({DType::BF16}, {AttentionCase{2, 90, 1, 1, 136}.with_values(24).in_documents(50)});
  // The tuner's other tilings.
  for (const AttentionCase& one :
       {AttentionCase{1, 270, 2, 1, 64}, AttentionCase{1, 150, 1, 1, 128},
        AttentionCase{1, 300, 1, 1, 56, {0, 2}}.in_documents(170),
        AttentionCase{1, 200, 1, 1, 104, {1, 2}}.in_window(70)}) {
    for (size_t index = 1; index < kAttentionCandidates; ++index)
      cases.push_back(one.with_dtype(DType::BF16).with_candidate(index));
  }
  return cases;
}

}  // namespace braid::check
