#include "braid/base/file.h"
#include "support/golden.h"
#include "support/program.h"

// The features that serve speed. Nothing here depends on how long anything takes.

namespace braid::test {
namespace {

using nlohmann::json;

TEST(Bf16, StaysNearF32AndResumesBitForBit) {
  for (const std::string residual : {"mhc", "mhc-shifted", "mhc-lite", "plain"}) {
    const Words flags{"--model.dtype=bf16", "--train.micro_batch=2"};
    const Training unbroken(golden_config(residual), flags);
    unbroken.train(2);
    const std::vector<double> exact = golden_trajectory(residual).loss;
    expect_near_in_bf16(unbroken.metric("loss"), residual);
    EXPECT_THAT(unbroken.metric("loss"), Not(testing::Pointwise(testing::DoubleNear(1e-5), exact)));

    const Training resumed(golden_config(residual), flags);
    resumed.train(2, {"--train.stop_after=5"});
    resumed.train(2);
    EXPECT_EQ(resumed.metric("loss"), unbroken.metric("loss"));
    EXPECT_TRUE(read_arrays(resumed.checkpoint(8), "/") ==
                read_arrays(unbroken.checkpoint(8), "/"));
  }
}

TEST(Bf16, ARankMayGetNoSequence) {
  const Training run(golden_config("mhc"), {"--model.dtype=bf16"});
  run.train(7);
  expect_near_in_bf16(run.metric("loss"), "mhc");
}

TEST(Threads, SixtyFourGiveTheGoldenResult) {
  const Training run(golden_config("mhc"), {"--train.threads=64"});
  run.train(0);
  expect_same_training(
      {run.metric("loss"), run.metric("grad_norm"), read_arrays(run.checkpoint(8), "params")},
      golden_trajectory("mhc"));
}

TEST(Trace, HasATrackForEachRankAndStreamAndSurvivesResuming) {
  const Training run(golden_config("mhc"), {"--run.trace=2, 4-6"});
  run.train(2, {"--train.stop_after=4"});
  run.train(0);
  std::map<int, std::string> names;
  std::map<int, double> ends;
  std::map<int, int> adamws;
  const json trace = json::parse(read_file(run.dir() / "trace.json"));
  for (const json& event : trace.at("traceEvents")) {
    const int track = event.at("tid");
    if (event.at("name") == "thread_name") names[track] = event.at("args").at("name");
    if (event.at("ph") != "X") continue;
    const std::string name = event.at("name");
    EXPECT_THAT(names.at(track),
                testing::StartsWith(name.starts_with("all_") || name.starts_with("reduce_")
                                        ? "communication: "
                                        : "compute"));
    EXPECT_GE(event.at("ts"), ends[track]) << event;
    ends[track] = event.at("ts").get<double>() + event.at("dur").get<double>();
    if (name == "adamw") ++adamws[event.at("args").at("step")];
  }
  EXPECT_EQ(ends.size(), 6);
  EXPECT_EQ(adamws, (std::map<int, int>{{2, 10}, {4, 10}, {5, 5}, {6, 5}}));
}

std::vector<json> bench(Words arguments) {
  arguments.insert(arguments.begin(), "bench");
  arguments.emplace_back("--json");
  const Outcome outcome = run_command(braid_command(0, arguments), source_dir());
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  std::vector<json> rows;
  std::istringstream lines(outcome.out);
  for (std::string line; std::getline(lines, line);) rows.push_back(json::parse(line));
  return rows;
}

TEST(Bench, KernelsReportsSixOperatorsWithTheirFloors) {
  Words ops;
  for (const json& row : bench({"kernels", "--tokens", "33", "--hidden=70", "--streams", "3",
                                "--dtype", "f32", "--threads", "1", "--milliseconds", "0"})) {
    ops.push_back(row.at("op"));
    EXPECT_GT(row.at("ms"), 0);
    const auto seconds = [&](const char* amount, const char* rate) {
      return row.at(amount).get<double>() / row.at(rate).get<double>();
    };
    EXPECT_DOUBLE_EQ(row.at("floor_ms"), 1e3 * std::max(seconds("bytes", "copy_bytes_per_s"),
                                                        seconds("flops", "peak_flops_per_s")));
  }
  EXPECT_THAT(ops, ElementsAre("pre", "pre_backward", "post", "post_backward", "shifted",
                               "shifted_backward"));
}

TEST(Bench, StepReportsEachFormAndTheProducts) {
  const std::vector<json> rows =
      bench({"step", golden_config("mhc"), "--rounds", "2", "--train.threads=1"});
  Words whats;
  for (const json& row : rows) whats.push_back(row.at("what"));
  ASSERT_THAT(whats,
              ElementsAre("plain", "mhc", "mhc-shifted", "mhc-lite", "mhc, geglu", "products"));
  EXPECT_EQ(rows.back().at("flops"), 6 * 78 * (3 * (3 * 24 * 24 + 3 * 29 * 24) + 37 * 24));
}

TEST(Bench, FusionChecksAndReportsBothPasses) {
  for (const char* dtype : {"--dtype=f32", "--dtype=bf16"}) {
    const std::vector<json> rows =
        bench({"fusion", "--tokens=33", "--hidden=70", dtype, "--threads=1", "--milliseconds=0"});
    ASSERT_EQ(rows.size(), 2);
    EXPECT_EQ(rows[1].at("op"), "swiglu_backward");
    for (const char* time : {"ms", "by_hand_ms", "unfused_ms"}) EXPECT_GT(rows[1].at(time), 0);
  }
}

TEST(Bench, AttentionReportsBothPassesUnderEachMask) {
  Words masks;
  for (const json& row : bench({"attention", "--tokens=200", "--seq-len=100", "--hidden=32",
                                "--heads=2", "--kv-heads=1", "--milliseconds=1"})) {
    masks.push_back(row.at("mask"));
    for (const char* time : {"forward_ms", "backward_ms"}) EXPECT_GT(row.at(time), 0);
  }
  EXPECT_EQ(masks, (Words{"causal", "documents", "unaligned documents", "window"}));
}

TEST(Bench, NamesABadArgument) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"bench"}, "kernels, fusion, step, tuning or comm"},
      {{"bench", "tuning", "configs/speed.ini"}, "needs --train.device=cuda"},
      {{"bench", "step", "configs/speed.ini", "--only", "mch"}, "--only mch: expected plain, mhc"},
      {{"bench", "kernels", "--streams", "9"}, "--streams 9: expected 2 to 8"},
      {{"bench", "attention", "--heads", "7"}, "--heads 7: expected a divisor of --hidden 576"},
      {{"bench", "kernels", "--tokens", "many"}, "--tokens"},
      {{"bench", "kernels", "--dtype", "f16"}, "f32 or bf16"},
      {{"bench", "kernels", "--token=5"}, "unknown argument --token=5"},
      {{"bench", "step", "configs/speed.ini", "--round=5"}, "unknown key round"}};
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = run_command(braid_command(0, words), source_dir());
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
}

}  // namespace
}  // namespace braid::test
