#include <fmt/format.h>

#include "braid/check/trial.h"

namespace braid::check {
namespace {

/// The three matmuls of a linear layer. With `skew`, each operand begins one row into its memory.
void linear_layer(Trial& t, DType dtype, int64_t tokens, int64_t in, int64_t out, int64_t skew) {
  using kernels::Write;
  const auto normal = [&](DType of, int64_t rows, int64_t columns) {
    return t.normal(of, rows, columns, 1, 0, skew * columns);
  };
  const auto multiply = [&](const char* name, const kernels::MatmulOperand& a,
                            const kernels::MatmulOperand& b, DType result, Write write) {
    const kernels::View c = write == Write::Accumulate ? normal(result, a.rows(), b.columns())
                                                       : t.blank(result, a.rows(), b.columns());
    t.kernels.matmul(a, b, c, write, t.workspace(t.workspaces.matmul_workspace(a.view, b.view, c)));
    // Tensor cores truncate as they add.
    t.expect(name, c, result == DType::BF16 ? 1e-2 : dtype == DType::BF16 ? 2e-4 : 2e-5);
  };
  const kernels::View x = normal(dtype, tokens, in);
  const kernels::View weight = normal(dtype, out, in);
  const kernels::View dy = normal(dtype, tokens, out);
  for (const Write write : {Write::Overwrite, Write::Accumulate}) {
    multiply("y", {x}, kernels::transposed(weight), dtype, write);
    multiply("logits", {x}, kernels::transposed(weight), DType::F32, write);
    multiply("dx", {dy}, {weight}, dtype, write);
    multiply("d_weight", kernels::transposed(dy), {x}, DType::F32, write);
  }
}

}  // namespace

KernelCases matmul_cases() {
  KernelCases cases;
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const std::array<int64_t, 4>& sizes : {std::array<int64_t, 4>{256, 128, 192, 0},
                                                {1536, 32, 16, 0},
                                                {13, 29, 37, 1},
                                                {1, 24, 8, 0},
                                                {0, 24, 16, 0},
                                                {5, 24, 0, 0}}) {
      cases.push_back(
          {"matmul",
           fmt::format("{}, {} tokens from {} to {} channels", name_of(dtype), sizes[0], sizes[1],
                       sizes[2]),
           [=](Trial& t) { linear_layer(t, dtype, sizes[0], sizes[1], sizes[2], sizes[3]); }});
    }
  }
  add_candidates(cases,
                 {"matmul", "bf16, 512 tokens from 64 to 128 channels",
                  [](Trial& t) { linear_layer(t, DType::BF16, 512, 64, 128, 0); }},
                 8);
  return cases;
}

}  // namespace braid::check
