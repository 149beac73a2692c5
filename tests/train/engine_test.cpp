#include "braid/train/engine.h"

#include "braid/backend/cpu/backend.h"
#include "braid/backend/cpu/threads.h"
#include "braid/train/datasets.h"
#include "braid/train/single_rank_engine.h"
#include "support/configs.h"
#include "support/golden.h"
#include "support/matrix.h"
#include "support/thread_job.h"

namespace braid::test {
namespace {

class GoldenEngine : public testing::TestWithParam<std::string> {};

TEST_P(GoldenEngine, MatchesPyTorchOnEveryTarget) {
  on_every_target([&] {
    const Config config = config_in(golden_config(GetParam()), {}, cpu::thread_count());
    ThreadJob job{read_arrays(config.train.init, "/")};
    expect_same_training(job.train({config, 1}, 8).trajectory(), golden_trajectory(GetParam()));
  });
}

INSTANTIATE_TEST_SUITE_P(All, GoldenEngine, testing::ValuesIn(kGoldenRuns));

const std::vector<std::string> kOneLayer{"model.layers=1",      "model.hidden=16",
                                         "data.seq_len=8",      "train.global_batch=7",
                                         "train.micro_batch=2", "data.valid=synthetic"};

TEST(Engine, ThePoolAllocatesNothingAfterTheFirstStep) {
  const compiler::ParallelPlan plan(synthetic_config(kOneLayer), 1);
  const train::Datasets data = train::open_datasets(plan.config());
  cpu::Backend cpu;
  train::SingleRankEngine single(plan.config(), cpu);
  train::Engine& engine = single.engine;
  const int64_t allocations = engine.pool().allocation_count();
  EXPECT_GT(allocations, 0);
  for (int64_t step = 1; step <= 4; ++step) {
    EXPECT_NEAR(engine.train(data.train, step, 7 * step).loss, std::log(256), 0.1);
    EXPECT_NEAR(engine.evaluate(data.valid.at(0).dataset).value().loss, std::log(256), 0.1);
    EXPECT_EQ(engine.pool().allocation_count(), allocations);
  }
}

TEST(MixedPrecision, MatmulsReadABf16CopyThatZeroGathers) {
  const auto plan = [](const std::string& dtype, const std::string& zero) {
    const compiler::ParallelPlan parallel(synthetic_config({"model.dtype=" + dtype, zero}), 4);
    return compiler::build_step_program(parallel, 0).program;
  };
  const auto gathered_bytes = [](const executor::Program& program) {
    int64_t bytes = 0;
    for (const graph::Segment segment : {graph::Segment::Forward, graph::Segment::Update}) {
      for (const executor::Instruction& instruction : program.segment(segment)) {
        if (instruction.node.op->name() == "all_gather_v")
          bytes += program.extents(instruction.node.outputs)[0].bytes();
      }
    }
    return static_cast<double>(bytes);
  };
  for (const char* zero : {"parallel.zero=1", "parallel.zero=3"}) {
    const executor::Program program = plan("bf16", zero);
    // The weights of mHC and of the norms, a tenth of all, stay f32.
    EXPECT_NEAR(gathered_bytes(program) / gathered_bytes(plan("f32", zero)), 0.55, 0.02);
    int weights = 0;
    for (const graph::Value& value : program.values) {
      if (!value.name.starts_with("layers.0.") || !value.name.ends_with(".weight")) continue;
      EXPECT_EQ(value.dtype, value.shape.size() == 2 ? DType::BF16 : DType::F32) << value.name;
      ++weights;
    }
    EXPECT_EQ(weights, 9);
  }
}

TEST(Engine, ValidationIsTheLossThatTrainingWouldSee) {
  const fs::path file = golden_config("mhc");
  const Config config =
      config_in(file, {"data.valid=" + (file.parent_path() / "tokens.bin").string(), "optim.lr=0",
                       "optim.min_lr=0", "train.global_batch=3", "train.eval_tokens=40"});
  for (const int ranks : {1, 5}) {
    ThreadJob job;
    job.train({config, ranks}, 1);
    EXPECT_EQ(job.valid_loss, job.loss);
  }
}

}  // namespace
}  // namespace braid::test
