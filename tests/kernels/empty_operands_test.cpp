// What a tensor rank without heads asks of the kernels.

#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/threads.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

using kernels::fused::Opcode;
using testing::Each;

TEST(EmptyOperands, AFusedSumOfNoColumnsIsZero) {
  using kernels::fused::Slot;
  constexpr int64_t kRows = 700;
  const Slot first{Slot::kRegister, 0}, second{Slot::kRegister, 1}, none{Slot::kOutput, 0};
  const kernels::fused::Bytecode program{
      {{Opcode::Repeat, first, {Slot{Slot::kInput, 0}}, 0, {1, 1, 0, 3}},
       {Opcode::Window, second, {Slot{Slot::kInput, 1}}, 0, {0, 5, 3, 1, 2}},
       {Opcode::Multiply, none, {first, second}, 0},
       {Opcode::Sum, {Slot::kOutput, 1}, {none}, 3, {1, 0, 1, 3}},
       {Opcode::Sum, {Slot::kOutput, 2}, {none}, 1, {1, 0, 1, 1}}},
      {},
      2};
  on_every_target([&] {
    const Matrix shared(kRows, 3), heads(kRows, 0), sums(kRows, 3), totals(kRows, 1);
    const Matrix workspace =
        Matrix::workspace(cpu::fused_workspace(program, kRows, cpu::thread_count()));
    cpu::run_fused(program, std::array<kernels::View, 2>{shared, heads},
                   std::array<kernels::View, 3>{heads, sums, totals}, workspace.address());
    EXPECT_THAT(sums.values(), Each(0));
    EXPECT_THAT(totals.values(), Each(0));
  });
}

TEST(EmptyOperands, GiveAWeightAGradientOfZero) {
  on_every_target([] {
    for (const auto& [rows, columns] : {std::pair(0, 24), {5, 0}}) {
      const Matrix x(rows, columns), weight(columns, 1), d_weight(columns, 1), sums(columns, 1);
      const Matrix workspace =
          Matrix::workspace(cpu::rms_norm_backward_workspace(x, cpu::thread_count()));
      cpu::rms_norm_forward(x, weight, 1e-5F, x);
      cpu::rms_norm_backward(x, weight, 1e-5F, x, x, kernels::Write::Overwrite, d_weight,
                             workspace.address());
      cpu::reduce_rows(Opcode::Sum, x, sums);
      EXPECT_THAT(d_weight.values(), Each(0));
      EXPECT_THAT(sums.values(), Each(0));
    }
  });
}

}  // namespace
}  // namespace braid::test
