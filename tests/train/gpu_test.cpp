// Training on GPUs, with ranks that are threads.

#include <fmt/ranges.h>

#include "support/configs.h"
#include "support/thread_job.h"

namespace braid::test {
namespace {

struct GpuLayout {
  int ranks;
  Words flags;
};

/// The golden runs have 6 sequences and 3 key-value heads, so 7 data ranks and 4 tensor ranks leave
/// parts empty.
const std::vector<GpuLayout> kGpuLayouts{
    {3, {"parallel.zero=3", "train.micro_batch=1"}},
    {4, {"parallel.tensor=2", "parallel.context=2", "memory.recompute=mhc", "comm.backend=host"}},
    {3, {"parallel.pipeline=3", "train.micro_batch=1", "memory.recompute=full"}},
    {7, {"parallel.zero=2"}},
    {4, {"parallel.tensor=4"}},
    {4, {"parallel.pipeline=2", "parallel.zero=3", "train.micro_batch=2", "comm.backend=host"}},
    {4, {"parallel.context=2", "parallel.replicate=2", "comm.bucket_size=10000"}}};

class GpuGolden : public testing::TestWithParam<int> {
 protected:
  const std::string& run() const { return kGoldenRuns.at(GetParam()); }

  Trajectory train(GpuLayout layout, const std::string& dtype) const {
    const bool is_staged =
        std::count(layout.flags.begin(), layout.flags.end(), "comm.backend=host") > 0;
    layout.flags.insert(layout.flags.end(), {"train.device=" + test_gpu(), "model.dtype=" + dtype,
                                             "memory.poison=true"});
    const Config config = config_in(golden_config(run()), layout.flags);
    ThreadJob job{read_arrays(config.train.init, "/")};
    job.train({config, layout.ranks}, 8);
    EXPECT_EQ(job.route,
              is_staged || test_gpu() == "cuda" ? cluster::Route::kStaged : cluster::Route::kNccl);
    return job.trajectory();
  }
};

TEST_P(GpuGolden, MatchesPyTorchInF32) {
  expect_same_training(train(kGpuLayouts.at(GetParam() % kGpuLayouts.size()), "f32"),
                       golden_trajectory(run()));
}

TEST_P(GpuGolden, StaysAsNearAsTheCpuInBf16) {
  const Trajectory actual = train(kGpuLayouts.at((GetParam() + 3) % kGpuLayouts.size()), "bf16");
  expect_near_in_bf16(actual.loss, run());
}

INSTANTIATE_TEST_SUITE_P(All, GpuGolden, testing::Range(0, static_cast<int>(kGoldenRuns.size())));

/// All its rows are aligned, so it takes the tuned kernels.
compiler::ParallelPlan aligned_model(int ranks, Words flags) {
  flags.insert(
      flags.begin(),
      {"train.device=" + test_gpu(), "model.layers=1", "model.hidden=64", "model.heads=2",
       "model.kv_heads=2", "model.ffn=40", "model.vocab=24", "model.tie_embeddings=true",
       "model.dtype=bf16", "data.seq_len=20", "data.valid=synthetic", "train.global_batch=5",
       "train.micro_batch=1", "train.eval_tokens=40", "optim.warmup=0", "memory.poison=true"});
  return {synthetic_config(flags), ranks};
}

TEST(Gpu, AReproducibleRunHasTheSameBitsOnAnyRanksAndRoute) {
  const auto on = [](int ranks, Words flags) {
    flags.emplace_back("train.reproducible=true");
    return aligned_model(ranks, flags);
  };
  ThreadJob moved;
  moved.train(on(3, {"parallel.zero=3", "parallel.shares=1,3,2"}), 1)
      .train(on(1, {"memory.recompute=full"}), 2)
      .train(on(6, {"parallel.zero=0", "comm.bucket_size=100"}), 3)
      .train(on(4, {"parallel.zero=2", "parallel.replicate=2", "comm.backend=host"}), 4);
  expect_same_bits(moved, ThreadJob().train(on(2, {}), 4));
}

TEST(Gpu, GraphsChangeNoBit) {
  const auto with = [](const std::string& graphs) {
    return ThreadJob().train(aligned_model(2, {"train.graphs=" + graphs}), 2);
  };
  expect_same_bits(with("true"), with("false"));
}

TEST(Gpu, BothRoutesGiveTheSameBits) {
  const auto over = [](const std::string& backend) {
    return ThreadJob().train(aligned_model(6, {"parallel.tensor=2", "comm.backend=" + backend}), 2);
  };
  expect_same_bits(over("auto"), over("host"));
}

// The second job meets other tokens, and so other loads of the experts.
TEST(Gpu, TuningLeavesNothingButItsChoicesAndAResumeTimesNothing) {
  for (GpuLayout layout :
       {GpuLayout{3, {"parallel.pipeline=3", "parallel.schedule=zero-bubble", "model.layers=2"}},
        GpuLayout{2, {"parallel.zero=3", "train.micro_batch=2", "optim.name=muon"}},
        GpuLayout{2,
                  {"parallel.expert=2", "moe.experts=4", "moe.top_k=2", "moe.bias_rate=0.1",
                   "memory.recompute=full"}}}) {
    SCOPED_TRACE(fmt::format("{}", layout.flags));
    layout.flags.insert(layout.flags.end(),
                        {"model.hidden=16", "mhc.sinkhorn_iters=2", "data.seq_len=10"});
    const compiler::ParallelPlan plan = aligned_model(layout.ranks, layout.flags);
    ThreadJob resumed{.tunes = true};
    EXPECT_GT(resumed.train(plan, 1).timed, 0);
    EXPECT_EQ(resumed.train(plan, 3).timed, 0);
    for (const char* mode :
         {"memory.recompute=mhc", "memory.recompute=none", "memory.recompute=full"}) {
      layout.flags.emplace_back(mode);
      EXPECT_EQ(ThreadJob(resumed).train(aligned_model(layout.ranks, layout.flags), 3).timed, 0)
          << mode;
    }
    expect_same_bits(resumed, ThreadJob{.tuning = resumed.tuning}.train(plan, 3));
  }
}

TEST(Gpu, AnAlignedModelFollowsTheCpuAtThePlannedCost) {
  for (const GpuLayout& layout :
       {GpuLayout{6, {"parallel.tensor=3", "parallel.context=2"}},
        GpuLayout{4, {"parallel.pipeline=2", "model.residual=mhc-shifted"}},
        GpuLayout{4,
                  {"parallel.tensor=2", "parallel.context=2", "data.document_mask=true",
                   "data.eos=3"}}}) {
    SCOPED_TRACE(fmt::format("{}", layout.flags));
    const compiler::ParallelPlan plan = aligned_model(layout.ranks, layout.flags);
    const ThreadJob job = ThreadJob().train(plan, 2);
    expect_planned_costs(job, plan);
    Words flags = layout.flags;
    flags.emplace_back("train.device=cpu");
    const ThreadJob cpu = ThreadJob().train(aligned_model(layout.ranks, flags), 2);
    EXPECT_TRUE(is_close(job.loss, cpu.loss, 1e-3));
    EXPECT_TRUE(is_close(job.grad_norm, cpu.grad_norm, 1e-2));
    EXPECT_TRUE(is_close(job.valid_loss, cpu.valid_loss, 1e-3));
  }
}

}  // namespace
}  // namespace braid::test
