#include "braid/base/file.h"
#include "support/golden.h"
#include "support/program.h"

namespace braid::test {
namespace {

TEST(BadInput, ExitsWithOneMessageBeforeAnythingIsWritten) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--model.layer=2", "unknown key model.layer; did you mean model.layers?"},
      {"--model.hidden=25", "model.hidden = 25 (command line)"},
      {"--train.steps", "train.steps"},
      {"stray", "unexpected argument stray"},
      {"--data.train=missing.txt", "missing.txt does not exist"},
      {"--data.valid=missing.txt", "data.valid: "},
      {"--data.seq_len=5000", "too few"},
      {"--data.valid_fraction=0.001", "data.valid_fraction = 0.001 holds out"},
      {"--model.vocab=20", "tokens.bin: token "},
      {"--train.init=missing.h5", "missing.h5 is not a file"},
      {"--train.init=" + golden_config("mhc").string(), "run.ini: cannot open it as HDF5"},
      {"--model.ffn=30", "has shape [29, 24], and this model's has [30, 24]"},
      {"--model.layers=4", "it has no params/layers.3."},
      {"--model.layers=2", "no use for its params/layers.2."},
      {"--run.dir=/dev/null/run", "run.dir: cannot create"}};
  for (const auto& [flag, cause] : cases) {
    const Training run(golden_config("mhc"));
    expect_failure(run.attempt(0, {flag}), 2, cause);
    EXPECT_FALSE(fs::exists(run.dir())) << flag;
  }
}

TEST(BadInput, IsReportedOnceUnderMpirun) {
  const Training run(golden_config("mhc"));
  expect_failure(run.attempt(3, {"--optim.rl=2"}), 2, "unknown key optim.rl");
  expect_failure(run.attempt(3, {"--model.ffn=30"}), 2, "has shape");
  expect_failure(Training("missing.ini").attempt(3), 2, "cannot open missing.ini");
  expect_failure(run_command(braid_command(3, {"trian"}), source_dir()), 2, "unknown command");
  EXPECT_FALSE(fs::exists(run.dir()));
}

TEST(BadInput, ATokenThatOnlyOneRankMeetsEndsAll) {
  const TempDir dir;
  std::string text(1'000'000, 'a');
  text[5500] = '\xF0';  // Beyond the sample that is checked at the start.
  const Training run(
      dir.write("run.ini",
                "[model]\nvocab = 128\nlayers = 1\nhidden = 8\n[data]\nshuffle = false\n"
                "train = text.txt\n[checkpoint]\nevery = 1\n"));
  dir.write("text.txt", text);
  expect_failure(run.attempt(3), 2, "text.txt: token 240 at offset 5500");
  EXPECT_EQ(run.status()["state"], "failed");
  EXPECT_THAT(run.status()["error"].get<std::string>(), HasSubstr("offset 5500"));
  EXPECT_TRUE(fs::exists(run.checkpoint(2)));

  const Training validated(dir / "run.ini",
                           {"--data.train=synthetic", "--data.valid=" + (dir / "text.txt").string(),
                            "--train.eval_every=3", "--checkpoint.every=100"});
  expect_failure(validated.attempt(2), 2, "text.txt: token 240 at offset 5500");
  EXPECT_TRUE(fs::exists(validated.checkpoint(3)));
  EXPECT_THAT(validated.metric("step"), ElementsAre(1, 2, 3));
}

TEST(BadInput, ResumingRefusesAnotherRunAndChangesNothing) {
  const Training run(golden_config("mhc"));
  run.train(0, {"--train.stop_after=4"});
  const auto folder = [&] {
    return read_file(run.dir() / "config.ini") + read_file(run.dir() / "status.json") +
           read_file(run.dir() / "metrics.jsonl");
  };
  const std::string before = folder();
  expect_failure(run.attempt(0, {"--optim.lr=0.01"}), 2, "optim.lr was 0.003 and is now 0.01");
  expect_failure(run.attempt(0, {"--train.steps=3"}), 2, "which the run has passed");
  expect_failure(run.attempt(0, {"--data.train=" + (golden_dir() / "hc/tokens.bin").string()}), 2,
                 "data.train have changed");

  std::string bytes = read_file(run.checkpoint(4));
  const std::vector<float> weights =
      read_arrays(run.checkpoint(4), "params").at("norm.weight").values;
  bytes.at(bytes.find(std::string(reinterpret_cast<const char*>(weights.data()), 16))) ^= 1;
  replace_file(run.checkpoint(4), bytes);
  expect_failure(run.attempt(2), 2, "params/norm.weight does not match its checksum");
  EXPECT_EQ(folder(), before);
}

TEST(Failure, DivergenceIsNamedAndNeverSaved) {
  const Training run(golden_config("hc"),
                     {"--optim.lr=1e30", "--checkpoint.every=2", "--run.trace=1-5"});
  expect_failure(run.attempt(2), 1, "training diverged at step 2");
  EXPECT_EQ(run.status().at("diverged"), true);
  EXPECT_THAT(read_file(run.dir() / "trace.json"), HasSubstr("adamw"));
  EXPECT_EQ(run.status()["state"], "failed");
  EXPECT_FALSE(fs::exists(run.checkpoint(2)));
  expect_failure(run.attempt(0, {"--train.steps=1", "--data.valid_fraction=0.1"}), 1,
                 "with a validation loss of");
  EXPECT_FALSE(fs::exists(run.checkpoint(1)));
}

TEST(Failure, OnOneRankAloneEndsAll) {
  const Training run(golden_config("plain"));
  fs::create_directories(temporary_name(run.dir() / "status.json"));
  expect_failure(run.attempt(3), 1, "rank 0: cannot open");
}

TEST(Failure, AModelTooLargeForMemorySaysSo) {
  const Training run(golden_config("plain"), {"--model.hidden=3145728"});
  expect_failure(run.attempt(0), 1, "out of memory");
}

TEST(CommandLine, ExplainsItself) {
  const auto braid = [](const Words& words) {
    return run_command(braid_command(0, words), source_dir());
  };
  EXPECT_THAT(braid({"--help"}).out, HasSubstr("train"));
  EXPECT_THAT(braid({"train", "--help"}).out,
              AllOf(HasSubstr("--optim.lr"), HasSubstr("Default: 0.001")));
  EXPECT_EQ(braid({}).status, 2);
  expect_failure(braid({"trian"}), 2, "unknown command trian");
  expect_failure(braid({"train"}), 2, "no config file");
}

}  // namespace
}  // namespace braid::test
