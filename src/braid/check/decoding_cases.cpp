#include <fmt/format.h>

#include "braid/check/trial.h"

namespace braid::check {
namespace {

struct DecodingCase {
  int64_t keys, heads, kv_heads, head_dim;
  int64_t value_dim = 0;
  int64_t window = 0;
  float scale = 0;
  int64_t shift = 0;

  kernels::AttentionShape shape() const { return {keys, head_dim, {}, window, value_dim, scale}; }

  KernelCase with_dtype(DType dtype) const {
    return {"decode_attention",
            fmt::format("{}, {} of {} keys, {} and {} heads of {} and {}{}", name_of(dtype),
                        shape().most_keys(), keys, heads, kv_heads, head_dim, shape().value_width(),
                        describe_shift(shift)),
            [*this, dtype](Trial& trial) { run(trial, dtype); }};
  }

  void run(Trial& trial, DType dtype) const {
    // Scores deviate by about two, so that single keys matter.
    const auto input = [&](int64_t rows, int64_t columns) {
      return trial.normal(dtype, rows, columns, 1.4, 0, shift);
    };
    const int64_t value_width = shape().value_width();
    const kernels::Qkv in{input(1, heads * head_dim), input(keys, kv_heads * head_dim),
                          input(keys, kv_heads * value_width)};
    const kernels::View y = trial.blank(dtype, 1, heads * value_width);
    trial.kernels.decode_attention(
        shape(), in, y,
        trial.workspace(trial.workspaces.decode_attention_workspace(shape(), in, trial.threads)));
    trial.expect("y", y);
  }
};

}  // namespace

KernelCase decoding_case(int64_t head_dim, int64_t value_dim, int64_t window) {
  return DecodingCase{140, 4, 2, head_dim, value_dim, window}.with_dtype(DType::F32);
}

KernelCases decoding_cases() {
  KernelCases cases;
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const DecodingCase& one : std::initializer_list<DecodingCase>{
             {1, 2, 1, 8},
             {64, 3, 3, 6},
             {65, 9, 3, 64},
             {.keys = 37, .heads = 4, .kv_heads = 2, .head_dim = 16, .shift = 1},
             // More splits than a warp has lanes, and more channels than a block has threads.
             {2100, 1, 1, 4},
             {9, 2, 1, 300},
             // Values of other widths, with and without a window and a scale.
             {150, 4, 2, 24, 10, 70, 0.3F},
             {20, 2, 2, 8, 40},
             {5, 0, 0, 8}})
      cases.push_back(one.with_dtype(dtype));
  }
  return cases;
}

}  // namespace braid::check
