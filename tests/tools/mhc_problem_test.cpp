#include "braid/tools/bench/mhc_problem.h"

#include <utility>

#include "braid/backend/cpu/backend.h"
#include "braid/backend/cpu/threads.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

using bench::MhcOperator;
using bench::MhcProblem;
using bench::MhcShape;

/// Random tensors on the CPU, with the caller's thread count.
struct CpuTensors {
  cpu::Backend cpu;
  bench::RandomTensors tensors{
      cpu, backend::target_of(backend::DeviceKind::Cpu, DType::F32, cpu::thread_count())};
};

class InPlaceMhcProblem : public MhcProblem {
 public:
  using MhcProblem::MhcProblem;

  /// Runs the backward pass with results written over the gradients that they come from, as a model
  /// does.
  void backward_in_place() const {
    kernels::MhcOutputs d_out = d_out_;
    const auto move_into = [&](kernels::View& gradient, const kernels::View& result) {
      if (!gradient || !result) return;
      stream().copy(std::exchange(gradient, result).address, result.address, result.bytes());
    };
    move_into(d_out.y, d_in_.x);
    move_into(d_out.block_in, d_in_.out);
    stream().run([&] {
      tensors_.kernels().mhc_backward(options_, in_, out_.saved, d_out, d_in_, workspace_);
    });
  }
};

void check_all_operators(const MhcShape& shape) {
  for (const MhcOperator op :
       {MhcOperator::Pre, MhcOperator::Post, MhcOperator::Shifted, MhcOperator::Fused}) {
    CpuTensors on;
    InPlaceMhcProblem problem(op, shape, on.tensors);
    problem.forward();
    SCOPED_TRACE(fmt::format("operator {}, {} tokens, {} channels, {}", static_cast<int>(op),
                             shape.tokens, shape.hidden, name_of(shape.dtype)));
    problem.backward();
    EXPECT_NO_THROW(problem.check());
    problem.backward_in_place();
    EXPECT_NO_THROW(problem.check());
  }
}

class MhcShapes : public testing::TestWithParam<int> {};

TEST_P(MhcShapes, MatchTheReference) {
  Draws draws(GetParam());
  on_every_target([&] {
    for (const DType dtype : {DType::F32, DType::BF16}) {
      // About half of these have more than one chunk of channels.
      check_all_operators(
          {draws.between(1, 70), draws.between(3, 4000 / GetParam()), GetParam(), dtype});
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Streams, MhcShapes, testing::Range(2, 9),
                         testing::PrintToStringParamName());

TEST(MhcProblem, StreamsTooLargeForTheCacheMatchTheReference) {
  on_every_target([] {
    if (cpu::thread_count() > 1) return;
    for (const DType dtype : {DType::F32, DType::BF16}) {
      check_all_operators({300, 704, 3, dtype});
      check_all_operators({300, 701, 3, dtype});
    }
  });
}

TEST(MhcProblem, OneChannelMatchesTheReference) { check_all_operators({9, 1, 4, DType::F32}); }

TEST(MhcProblem, MoreThreadsThanTilesMatchTheReference) {
  cpu::use_threads(64);
  check_all_operators({500, 100, 4, DType::F32});
}

TEST(MhcProblem, TheCheckNoticesAMissingPass) {
  CpuTensors on;
  MhcProblem problem(MhcOperator::Shifted, {20, 50, 4, DType::BF16}, on.tensors);
  EXPECT_THAT(error_of<Error>([&] { problem.check(); }), HasSubstr("y is wrong"));
  problem.forward();
  EXPECT_THAT(error_of<Error>([&] { problem.check(); }), HasSubstr("gradient of x is wrong"));
}

TEST(MhcProblem, CountsTheDocumentedWork) {
  constexpr int64_t kTokenCount = 10;
  constexpr int64_t kHidden = 100;
  const auto work = [&](MhcOperator op) {
    CpuTensors on;
    const MhcProblem problem(op, {kTokenCount, kHidden, 4, DType::BF16}, on.tensors);
    return std::array{problem.forward_work(), problem.backward_work()};
  };
  const auto flops = [&](MhcOperator op) {
    return std::array{work(op)[0].flops / kTokenCount / kHidden,
                      work(op)[1].flops / kTokenCount / kHidden};
  };
  EXPECT_THAT(flops(MhcOperator::Pre), ElementsAre(208, 408));
  EXPECT_THAT(flops(MhcOperator::Post), ElementsAre(40, 80));
  EXPECT_THAT(flops(MhcOperator::Shifted), ElementsAre(252, 496));
  EXPECT_EQ(work(MhcOperator::Post)[0].bytes, kTokenCount * (9 * kHidden * 2 + 80));
  EXPECT_EQ(work(MhcOperator::Post)[1].bytes, kTokenCount * (14 * kHidden * 2 + 160));
}

}  // namespace
}  // namespace braid::test
