// The real program on GPUs.

#include "braid/base/file.h"
#include "braid/base/text.h"
#include "support/device.h"
#include "support/golden.h"

namespace braid::test {
namespace {

const std::string kOnGpu = "--train.device=" + test_gpu();

/// Real text, and a model that takes the tuned kernels.
Training text_run(Words flags, Words variables = {}) {
  flags.insert(flags.begin(),
               {"--model.layers=1", "--model.hidden=32", "--model.heads=2", "--model.dtype=bf16",
                "--data.seq_len=32", "--train.global_batch=4", "--train.micro_batch=1",
                "--train.steps=6", "--train.eval_every=3", "--train.eval_tokens=128",
                "--optim.warmup=1", "--optim.lr=0.02", "--train.tune=false"});
  return Training(source_dir() / "configs/quickstart.ini", flags, std::move(variables));
}

Outcome run_braid(const Training& run, const Words& arguments) {
  Outcome outcome = run_command(braid_command(0, arguments), run.dir());
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome;
}

nlohmann::json last_metrics(const Training& run) {
  return nlohmann::json::parse(split_text(read_file(run.dir() / "metrics.jsonl"), '\n').back());
}

TEST(GpuRun, ResumesBitForBitAndMovesToTheCpuAndBack) {
  const Training unbroken = text_run({kOnGpu, "--checkpoint.every=2"});
  unbroken.train(2);
  const std::vector<double> losses = unbroken.metric("loss");
  EXPECT_LT(losses.back(), losses.front() - 0.5);

  const Training resumed = text_run({kOnGpu});
  resumed.train(2, {"--train.stop_after=2"});
  EXPECT_TRUE(read_arrays(resumed.checkpoint(2), "/") == read_arrays(unbroken.checkpoint(2), "/"));
  resumed.train(2);
  EXPECT_EQ(resumed.metric("loss"), losses);
  EXPECT_EQ(resumed.metric("valid_loss"), unbroken.metric("valid_loss"));
  EXPECT_TRUE(read_arrays(resumed.checkpoint(6), "/") == read_arrays(unbroken.checkpoint(6), "/"));

  const Training moved = text_run({});
  moved.train(2, {kOnGpu, "--train.stop_after=2"});
  EXPECT_EQ(moved.status()["device"], test_gpu());
  moved.train(3, {"--train.stop_after=4"});
  EXPECT_EQ(moved.status()["device"], "cpu");
  moved.train(0, {kOnGpu});
  EXPECT_TRUE(is_close(moved.metric("loss"), losses, 2e-3));
}

std::string tuning_in(const fs::path& file) {
  return nlohmann::json::parse(read_text_attribute(file, "history")).at("tuning").dump();
}

/// Gives every matmul the next of the emulator's three algorithms.
void change_algorithms(const fs::path& file) {
  std::string text = read_text_attribute(file, "history");
  const std::string word = "algorithm ";
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) {
    char& digit = text[at + word.size()];
    digit = digit == '3' ? '1' : static_cast<char>(digit + 1);
  }
  write_text_attribute(file, "history", text);
}

TEST(GpuRun, KeepsItsTuningSoThatAResumeRepeatsTheBits) {
  const Training run = text_run({kOnGpu, "--train.tune=true", "--parallel.pipeline=2",
                                 "--checkpoint.every=2", "--checkpoint.keep=3"});
  EXPECT_THAT(run.train(2).out, HasSubstr("tuned the kernels for "));
  const Arrays unbroken = read_arrays(run.checkpoint(6), "/");
  const std::vector<double> validations = run.metric("valid_loss");
  const auto go_back = [&] {
    for (const int64_t step : {4, 6}) fs::remove(run.checkpoint(step));
  };
  go_back();
  EXPECT_THAT(run.train(2).out, Not(HasSubstr("tuned")));
  EXPECT_TRUE(read_arrays(run.checkpoint(6), "/") == unbroken);
  EXPECT_EQ(run.metric("valid_loss"), validations);

  const std::string tuning = tuning_in(run.checkpoint(6));
  EXPECT_THAT(tuning,
              AllOf(HasSubstr("cuBLASLt"), HasSubstr("mHC forward"), HasSubstr("algorithm")));
  run.train(2, {"--train.steps=7", "--train.device=cpu"});
  EXPECT_EQ(tuning_in(run.checkpoint(7)), tuning);
  if (test_gpu() == "cuda") return;  // There, two algorithms may give the same bits.

  fs::remove(run.checkpoint(7));
  const Training other =
      text_run({kOnGpu, "--train.tune=true", "--train.branch=" + run.checkpoint(4).string(),
                "--parallel.pipeline=2"},
               {"BRAID_EMULATOR_SMS=2"});
  EXPECT_THAT(other.train(2).out, HasSubstr("tuned the kernels for "));
  EXPECT_THAT(tuning_in(other.checkpoint(6)),
              AllOf(HasSubstr("1 multiprocessors"), HasSubstr("2 multiprocessors")));

  fs::remove(run.checkpoint(6));
  change_algorithms(run.checkpoint(4));
  run.train(2);
  EXPECT_FALSE(read_arrays(run.checkpoint(6), "/") == unbroken);
}

TEST(GpuRun, ReportsWhatTheCpuDoes) {
  const Words flags{
      "--model.dtype=f32", "--train.steps=1", "--parallel.tensor=2", "--run.trace=1",
      "--run.dump=losses, *attn_hc.res, gathered/norm, grad/norm.weight, norm.weight"};
  const Training gpu = text_run(flags);
  const Training cpu = text_run(flags);
  gpu.train(2, {kOnGpu});
  cpu.train(2);

  const Arrays dumped = read_arrays(gpu.dir() / "dump/step-00000001-rank-1.h5", "/");
  EXPECT_EQ(dumped.size(), 6);
  for (const auto& [name, array] : read_arrays(cpu.dir() / "dump/step-00000001-rank-1.h5", "/")) {
    EXPECT_EQ(dumped.at(name).shape, array.shape) << name;
    EXPECT_TRUE(is_close(dumped.at(name).values, array.values, 1e-4)) << name;
  }
  const nlohmann::json metrics = last_metrics(gpu);
  const nlohmann::json mixing = last_metrics(cpu).at("mhc");
  for (const auto& [measure, values] : mixing.items()) {
    EXPECT_TRUE(is_close(metrics["mhc"][measure].get<std::vector<double>>(),
                         values.get<std::vector<double>>(), 1e-3))
        << measure;
  }
  double parts = metrics["comm_wait_seconds"];
  for (const char* part :
       {"product_seconds", "attention_seconds", "mhc_seconds", "loss_seconds", "update_seconds"}) {
    EXPECT_GT(metrics[part], 0) << part;
    parts += metrics[part].get<double>();
  }
  EXPECT_LT(parts, metrics["step_seconds"]);
  EXPECT_THAT(read_file(gpu.dir() / "trace.json"),
              AllOf(HasSubstr("mhc_backward"), HasSubstr("communication: tensor")));
}

TEST(GpuRun, ThePlanEvalAndGenerateAgreeWithIt) {
  const Training run = text_run({kOnGpu});
  run.train(0);
  const auto json_of = [&](const Words& arguments) {
    return nlohmann::json::parse(run_braid(run, arguments).out);
  };
  const nlohmann::json plan = json_of({"plan", "config.ini", "--train.device=cuda", "--json"});
  EXPECT_EQ(plan["peak_bytes"], run.status()["peak_bytes"]);
  EXPECT_EQ(plan["bytes_by_purpose"]["checkpoint_snapshot"], 0);
  EXPECT_GE(plan["bytes_outside_peak"]["pinned_snapshot"], 12 * plan["parameters"].get<int64_t>());

  const double valid = run.metric("valid_loss").back();
  EXPECT_NEAR(json_of({"eval", ".", kOnGpu, "--json"})["loss"], valid, 1e-3);
  EXPECT_NEAR(json_of({"eval", ".", "--json"})["loss"], valid, 1e-2);
  const Words generate{"generate", ".", "--prompt", "int ", "--tokens", "6", "--temperature", "0"};
  Words on_gpu = generate;
  on_gpu.push_back(kOnGpu);
  EXPECT_EQ(run_braid(run, on_gpu).out, run_braid(run, generate).out);
}

}  // namespace
}  // namespace braid::test
