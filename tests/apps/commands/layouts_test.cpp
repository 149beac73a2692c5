#include "support/golden.h"
#include "support/program.h"

namespace braid::test {
namespace {

using nlohmann::json;

Outcome plan(const fs::path& config, int ranks, Words flags) {
  flags.insert(flags.begin(),
               {"plan", config, "--json", "--train.threads=1", "--ranks", std::to_string(ranks)});
  return run_command(braid_command(0, flags), source_dir());
}

TEST(Checkpoint, MovesBetweenLayouts) {
  const Training run(golden_config("mhc-shifted"));
  run.train(3, {"--train.stop_after=2", "--parallel.tensor=3"});
  run.train(8, {"--train.stop_after=3", "--parallel.pipeline=2", "--parallel.context=2",
                "--parallel.zero=3"});
  run.train(4, {"--train.stop_after=5", "--parallel.tensor=2", "--parallel.zero=0",
                "--parallel.shares=1,2"});
  run.train(3, {"--train.stop_after=6", "--parallel.pipeline=3"});
  run.train(4, {"--parallel.replicate=2", "--parallel.zero=2"});
  expect_same_training(trajectory(run), golden_trajectory("mhc-shifted"));
}

TEST(Reproducible, ARunRequeuedAtOtherSizesChangesNothing) {
  const Words flags{"--train.reproducible=true", "--train.micro_batch=1",
                    "--data.valid_fraction=0.1", "--train.eval_every=2"};
  const Training unbroken(golden_config("mhc"), flags);
  unbroken.train(2);
  const Training moved(golden_config("mhc"), flags);
  moved.train(3, {"--train.stop_after=3"});
  moved.train(0, {"--train.stop_after=5"});
  moved.train(5, {"--parallel.zero=3"});
  for (const char* name : {"loss", "grad_norm", "valid_loss"})
    EXPECT_EQ(moved.metric(name), unbroken.metric(name)) << name;
  EXPECT_TRUE(read_arrays(moved.checkpoint(8), "/") == read_arrays(unbroken.checkpoint(8), "/"));
  EXPECT_THAT(moved.train(0, {"--train.micro_batch=2"}).out,
              HasSubstr("train.micro_batch was 1 and is now 2, so in spite of train.reproducible"));
}

TEST(Plan, GivesTheMemoryAndTrafficOfTheShippedExample) {
  const fs::path config = source_dir() / "configs/hyper-mega-mhc.ini";
  const Training run(config, {"--train.steps=2", "--train.eval_tokens=300", "--run.trace=1",
                              "--run.dump=losses, layers.0.mlp.act"});
  EXPECT_THAT(run.train(8).out, HasSubstr("2 pipeline x 2 context x 2 tensor ranks"));
  const json planned = json::parse(plan(config, 8, {"--flops=1e10"}).out);
  EXPECT_EQ(planned.at("peak_bytes"), run.status().at("peak_bytes"));
  EXPECT_THAT(run.metric("sent_bytes"),
              testing::Each(planned.at("sent_bytes_per_step").get<double>()));
  EXPECT_GT(planned.at("pipeline_bubble"), 0.1);
  EXPECT_EQ(run.status()["layout"]["context"], 2);
  EXPECT_TRUE(read_arrays(run.dir() / "dump/step-00000002-rank-7.h5", "/").contains("losses"));
}

TEST(Plan, TimeFollowsTheGivenMachine) {
  const auto seconds = [](int ranks, const Words& flags) -> double {
    return json::parse(plan(source_dir() / "configs/speed.ini", ranks, flags).out)
        .at("step_seconds");
  };
  const double alone = seconds(1, {"--flops=1e10"});
  EXPECT_NEAR(alone / seconds(1, {"--flops=2e10"}), 2, 0.01);
  EXPECT_NEAR(alone / seconds(2, {"--flops=1e10", "--bandwidth=1TB"}), 2, 0.05);
  // Each rank sends half of the gradients beside the backward pass, and half of the weights after
  // it.
  EXPECT_NEAR(seconds(2, {"--flops=1e15", "--bandwidth=1e6"}), 4 * 13.5, 0.5);
  EXPECT_NEAR(alone / seconds(2, {"--flops=1e10", "--bandwidth=1TB", "--parallel.pipeline=2"}),
              16.0 / 9, 0.1);
  EXPECT_THAT(plan(golden_config("mhc"), 2, {"--latency=fast"}).err,
              HasSubstr("--latency fast: expected a number"));
}

TEST(Plan, TheLayoutsThatItListsFitAsItSays) {
  const fs::path config = source_dir() / "configs/speed.ini";
  const Words flags{"--flops=1e11", "--memory.limit=100MiB", "--ranks-per-node=4"};
  const json layouts =
      json::parse(plan(config, 16, {flags[0], flags[1], flags[2], "--parallel.zero=3"}).out)
          .at("best_layouts");
  ASSERT_EQ(layouts.size(), 5);
  for (const json& layout : {layouts.front(), layouts.back()}) {
    Words given{flags[0], flags[1], flags[2], "--parallel.zero=3"};
    std::istringstream words(layout.at("flags").get<std::string>());
    given.insert(given.end(), std::istream_iterator<std::string>(words), {});
    const json chosen = json::parse(plan(config, 16, given).out);
    EXPECT_EQ(chosen.at("step_seconds"), layout.at("step_seconds"));
    EXPECT_EQ(chosen.at("peak_bytes"), layout.at("peak_bytes"));
  }
  EXPECT_LE(layouts.front().at("step_seconds"), layouts.back().at("step_seconds"));
  EXPECT_THAT(plan(config, 16, flags).err,
              HasSubstr("The fastest layout that fits is --parallel."));
}

TEST(Plan, AnswersForThousandsOfRanks) {
  const json planned =
      json::parse(plan(source_dir() / "configs/speed.ini", 4096,
                       {"--flops=1e11", "--ranks-per-node=8", "--train.global_batch=8192",
                        "--parallel.tensor=8", "--parallel.pipeline=4", "--parallel.zero=3"})
                      .out);
  EXPECT_EQ(planned.at("layout").at("data"), 128);
  EXPECT_LE(planned.at("best_layouts").at(0).at("step_seconds"), planned.at("step_seconds"));
}

TEST(Plan, APresetGivesTheWholeRunAndALineToSubmitIt) {
  const Words flags{"--machine=H100", "--model.dtype=bf16", "--train.global_batch=64",
                    "--run.dir=it's $mine"};
  const json planned = json::parse(plan(source_dir() / "configs/speed.ini", 16, flags).out);
  const double seconds = planned.at("step_seconds");
  EXPECT_DOUBLE_EQ(planned.at("run_seconds"), 8 * seconds);
  EXPECT_DOUBLE_EQ(planned.at("tokens_per_s"), 64 * 256 / seconds);
  EXPECT_DOUBLE_EQ(planned.at("mfu"),
                   planned.at("flops_per_step").get<double>() / seconds / 16 / 989e12);
  EXPECT_EQ(planned.at("checkpoint_bytes"), 12 * planned.at("parameters").get<int64_t>());
  EXPECT_GT(planned.at("crossing_bytes_per_step"), 0);
  EXPECT_THAT(
      planned.at("sbatch").get<std::string>(),
      AllOf(HasSubstr("--nodes=2 --ntasks=16 --ntasks-per-node=8 --gpus-per-task=1"),
            HasSubstr(R"( '--run.dir=it'\''s $mine' --train.device=cuda --memory.limit=74GiB)")));
  EXPECT_THAT(plan(golden_config("mhc"), 2, {"--machine=tpu"}).err, HasSubstr("expected a100"));
  EXPECT_THAT(plan(golden_config("mhc"), 2, {"--machine=a100", "--train.device=cpu"}).err,
              HasSubstr("needs train.device = cuda"));
  EXPECT_EQ(json::parse(plan(golden_config("mhc"), 2, {"--flops=4e14", "--node-bandwidth=7GB"}).out)
                .at("node_bandwidth"),
            7e9);
}

TEST(Layout, RanksWithUnequalCpusPlanAlikeAndOtherDifferencesAreRefused) {
  const TempDir dir;
  const auto on_two_ranks = [&](const Words& flags, const Words& second_prefix,
                                const Words& second_flags) {
    Words words{"train",
                golden_config("mhc"),
                "--train.reproducible=true",
                "--data.seq_len=1",
                "--train.global_batch=4200",
                "--train.steps=1"};
    words.insert(words.end(), flags.begin(), flags.end());
    Words command = braid_command(1, words);
    for (const Words& more :
         {Words{":", "-np", "1"}, second_prefix, Words{BRAID_BINARY}, words, second_flags})
      command.insert(command.end(), more.begin(), more.end());
    return run_command(command, dir.path());
  };
  EXPECT_EQ(on_two_ranks({"--run.dir=a"}, {"env", "OMP_NUM_THREADS=1"}, {}).status, 0);
  EXPECT_THAT(on_two_ranks({"--run.dir=b", "--train.threads=1"}, {}, {"--train.threads=12"}).err,
              HasSubstr("train.threads is 12 on rank 1, and 1 on rank 0"));
}

TEST(Layout, FewerThreadsThanAskedForTrainAlike) {
  for (const char* limit : {"OMP_THREAD_LIMIT=1", "OMP_MAX_ACTIVE_LEVELS=0"}) {
    const TempDir dir;
    const Words command{
        "env",          limit, BRAID_BINARY, "train", golden_config("mhc"), "--train.threads=2",
        "--run.dir=run"};
    ASSERT_EQ(run_command(command, dir.path()).status, 0) << limit;
    const Arrays params = read_arrays(dir.path() / "run/checkpoints/step-00000008.h5", "params");
    Trajectory reached = golden_trajectory("mhc");
    reached.params = params;
    expect_same_training(reached, golden_trajectory("mhc"));
  }
}

TEST(Layout, AnImpossibleOneIsRefusedOnceBeforeAnythingIsWritten) {
  const Training run(golden_config("mhc"), {"--parallel.tensor=2"});
  const Outcome outcome = run.attempt(3);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("--parallel.tensor=3"));
  EXPECT_EQ(outcome.err.find("braid:"), outcome.err.rfind("braid:"));
  EXPECT_FALSE(fs::exists(run.dir()));
}

}  // namespace
}  // namespace braid::test
