// What the real program does when an emulated GPU is missing, wrong or broken.

#include "support/golden.h"

namespace braid::test {
namespace {

Training emulated_run(const Words& variables, Words flags = {}) {
  flags.insert(flags.end(), {"--train.device=cuda-emulated", "--train.tune=false"});
  return Training(golden_config("mhc"), flags, variables);
}

Outcome run_check(int ranks, const std::string& variable, const std::string& only) {
  Words command = braid_command(ranks, {"check", "--device", "cuda-emulated", "--only", only});
  command.insert(command.begin(), {"env", variable});
  return run_command(command, fs::temp_directory_path());
}

TEST(GpuFaults, AnUnfitMachineIsNamedOnceBeforeAnythingIsWritten) {
  for (const auto& [variable, cause] :
       {std::pair("CUDA_VISIBLE_DEVICES=", "no GPU is visible with CUDA_VISIBLE_DEVICES="),
        std::pair("BRAID_EMULATOR_FAULT=old-driver", "update the driver"),
        std::pair("BRAID_EMULATOR_FAULT=sm-75", "has compute capability 7.5"),
        std::pair("BRAID_EMULATOR_FAULT=capture", "which train.graphs = false avoids"),
        std::pair("BRAID_EMULATOR_FAULT=launch:adamw", "the GPU could not launch adamw")}) {
    const Training run = emulated_run({variable});
    expect_failure(run.attempt(2), 2, cause);
    EXPECT_FALSE(fs::exists(run.dir()));
  }
}

// This one opens the library that nvcc has compiled, with NVIDIA's own runtime.
TEST(GpuFaults, TheRealLibraryLoadsAndSaysThatThereIsNoGpu) {
  const Training run(golden_config("mhc"), {"--train.device=cuda"}, {"CUDA_VISIBLE_DEVICES="});
  const Outcome outcome = run.attempt(0);
  expect_failure(outcome, 2, "train.device = cuda on ");
  EXPECT_THAT(outcome.err, testing::AnyOf(HasSubstr("there is no NVIDIA driver"),
                                          HasSubstr("no GPU is visible")));
}

TEST(GpuFaults, AMissingLibraryIsNamed) {
  const TempDir moved;
  fs::create_directories(moved / "bin");
  fs::copy(BRAID_BINARY, moved / "bin/braid");
  const Words command{moved / "bin/braid", "check", "--device", "cuda"};
  expect_failure(run_command(command, moved.path()), 2, "put nvcc on the PATH");
  moved.write(fs::path("bin") / BRAID_BACKEND_DIR / "libbraid_cuda.so", "no library");
  expect_failure(run_command(command, moved.path()), 2, "the CUDA back end cannot be loaded");
}

TEST(GpuFaults, TooLittleMemorySaysWhatIsLeftAndWhatToSet) {
  const Outcome outcome =
      emulated_run({"BRAID_EMULATOR_MEMORY=200000000"}, {"--train.init=", "--model.ffn=400000"})
          .attempt(2, {"--comm.backend=host"});
  expect_failure(outcome, 2, "out of memory: ");
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("left of 190.7 MiB"), HasSubstr("memory.limit")));
  expect_failure(emulated_run({"BRAID_EMULATOR_MEMORY=100000000"}).attempt(2), 2,
                 "NCCL: out of memory: the shard group");
}

TEST(GpuFaults, AWrongKernelIsRefusedAtStartUpAndNamedByTheCheck) {
  const std::string fault = "BRAID_EMULATOR_FAULT=wrong:apply_rope";
  for (const char* dtype : {"--model.dtype=f32", "--model.dtype=bf16"}) {
    const Training run = emulated_run({fault}, {dtype});
    expect_failure(run.attempt(2), 2, "Braid will not use this emulated GPU");
    EXPECT_FALSE(fs::exists(run.dir()));
  }
  const Outcome outcome = run_check(0, fault, "ro");
  expect_failure(outcome, 1, "the device is wrong in rotate");
  EXPECT_THAT(outcome.out, testing::ContainsRegex("rotary_table +[0-9]+  ok"));
}

TEST(GpuFaults, AWrongKernelThatAMiniatureStepWouldMissIsRefused) {
  for (const auto& [kernel, cause] : {std::pair("sum_in_order", "in the world group, the sum["),
                                      std::pair("logsumexp_forward", "in log sums"),
                                      std::pair("attention_dq", "in attention, dq["),
                                      std::pair("attention_dkv", "in attention, d")}) {
    const Training run = emulated_run(
        {fmt::format("BRAID_EMULATOR_FAULT=wrong:{}", kernel)},
        {"--model.dtype=bf16", "--model.hidden=192", "--parallel.tensor=2", "--train.init="});
    expect_failure(run.attempt(2), 2, cause);
  }
}

TEST(GpuFaults, AKernelThatCrashesOnOneRankEndsAll) {
  // Only validation has this kernel, and only the first rank has a sequence for it.
  const Training run =
      emulated_run({"BRAID_EMULATOR_FAULT=crash:stream_similarity"},
                   {"--data.valid=synthetic", "--train.steps=1", "--train.eval_tokens=13"});
  const Outcome outcome = run.attempt(2);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(messages(outcome), testing::Contains(HasSubstr("the GPU could not")));
  EXPECT_EQ(run.status()["state"], "failed");
}

TEST(GpuFaults, NcclThatHangsOrFailsEndsAll) {
  for (const auto& [fault, cause] :
       {std::pair("BRAID_EMULATOR_FAULT=nccl-hangs", "has not ended within comm.timeout"),
        std::pair("BRAID_EMULATOR_FAULT=nccl-fails", "group failed")}) {
    const Training run = emulated_run({fault}, {"--parallel.tensor=2", "--train.steps=100"});
    const Outcome outcome = run.attempt(2, {"--comm.timeout=10"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(messages(outcome), testing::Contains(HasSubstr(cause)));
    EXPECT_EQ(run.status()["state"], "failed");
  }
}

TEST(GpuFaults, AnAlgorithmThatCublasRefusesGivesWayToTheDefault) {
  const Outcome outcome = run_check(0, "BRAID_EMULATOR_FAULT=algorithms", "matmul");
  EXPECT_THAT(outcome.out, testing::ContainsRegex("matmul +[0-9]+  ok")) << outcome.err;
}

TEST(GpuRoutes, RanksThatShareAGpuStageUnlessNcclIsDemanded) {
  const Training run = emulated_run({"CUDA_VISIBLE_DEVICES=3,5"}, {"--train.steps=1"});
  expect_failure(run.attempt(3, {"--comm.backend=nccl"}), 2, "3 ranks share 2 GPUs");
  EXPECT_THAT(run.train(3).out, HasSubstr("through the hosts' memory, since 3 ranks share 2 GPUs"));
  EXPECT_THAT(run.train(2, {"--train.steps=2"}).out, HasSubstr("the GPUs talk over NCCL"));
}

TEST(GpuRoutes, BackupNicsCarryStagedTensors) {
  const TempDir tables;
  const fs::path table = tables.write("two.json", R"({"version": "1.0", "status": "completed",
      "server_list": [{"server_id": "a", "device": [
      {"rank_id": "0", "device_id": "0", "device_ip": "127.0.0.1",
       "backup_device_ip": "127.0.0.2"},
      {"rank_id": "1", "device_id": "1", "device_ip": "127.0.0.3",
       "backup_device_ip": "127.0.0.4"}]}]})");
  const Training run = emulated_run({}, {"--train.steps=1", "--comm.rank_table=" + table.string()});
  expect_failure(run.attempt(2, {"--comm.backend=nccl"}), 2, "cannot fail over");
  run.train(2, {"--comm.use_backup=0"});
  EXPECT_GT(run.metric("backup_bytes").back(), run.metric("sent_bytes").back());
}

TEST(GpuCheck, ComparesEveryCollectiveOnBothRoutes) {
  for (const char* order : {"BRAID_EMULATOR_ORDER=lazy", "BRAID_EMULATOR_ORDER=eager"}) {
    const Outcome outcome = run_check(3, order, " over ");
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_THAT(
        outcome.out,
        AllOf(HasSubstr("reduce_scatter_v over NCCL"), HasSubstr("all_to_all_v over NCCL"),
              HasSubstr("download over the host"), HasSubstr("send_receive over the host")));
  }
  expect_failure(run_check(3, "BRAID_EMULATOR_FAULT=wrong:sum_in_order", "all_reduce"), 1,
                 "the device is wrong in all_reduce over NCCL");
}

TEST(GpuCheck, PassesMiniatureStepsOfEveryForm) {
  const Outcome outcome = run_check(0, "BRAID_EMULATOR_ORDER=lazy", "miniature");
  EXPECT_THAT(outcome.out, testing::ContainsRegex("miniature step +12  ok")) << outcome.err;
}

TEST(GpuSweep, ScalingIsMeasuredAgainstTheSameDevice) {
  const TempDir scratch;
  scratch.write("s.ini", fmt::format("[sweep]\nbase = {}\ntrain.steps = 2\n[point cpu]\nranks = 1\n"
                                     "[point gpu]\nranks = 2, 3\ntrain.device = cuda-emulated\n",
                                     golden_config("plain").string()));
  const Outcome outcome =
      run_command(braid_command(0, {"sweep", "s.ini", "--dir", "out"}), scratch.path());
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Outcome efficiency = run_command({BRAID_PYTHON, "-c",
                                          "import csv; print(*[r['efficiency'] for r in "
                                          "csv.DictReader(open('out/results.csv'))][1:2])"},
                                         scratch.path());
  EXPECT_EQ(std::stod(efficiency.out), 1);
}

TEST(GpuBench, TimesAndChecksTheKernelsAndAStep) {
  const auto lines = [](const Words& arguments) {
    const Outcome outcome = run_command(braid_command(0, arguments), fs::temp_directory_path());
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return std::count(outcome.out.begin(), outcome.out.end(), '\n');
  };
  EXPECT_EQ(lines({"bench", "kernels", "--device", "cuda-emulated", "--tokens", "20", "--hidden",
                   "64", "--milliseconds", "0", "--json"}),
            6);
  EXPECT_EQ(lines({"bench", "step", golden_config("mhc"), "--train.device=cuda-emulated",
                   "--model.layers=1", "--train.tune=false", "--train.global_batch=1", "--rounds",
                   "1", "--json"}),
            6);
  EXPECT_EQ(lines({"bench", "step", golden_config("mhc"), "--train.device=cuda-emulated",
                   "--model.layers=1", "--train.global_batch=1", "--rounds", "1", "--only", "mhc",
                   "--json"}),
            3);
  EXPECT_EQ(lines({"bench", "kernels", "--device", "cuda-emulated", "--tokens", "20", "--hidden",
                   "64", "--milliseconds", "0", "--boundary", "--json"}),
            2);
}

TEST(GpuBench, TimesEveryCandidateOfEachHotKernel) {
  const Outcome outcome = run_command(
      braid_command(
          0, {"bench", "tuning", "configs/quickstart.ini", "--train.device=cuda-emulated",
              "--model.dtype=bf16", "--model.layers=1", "--model.hidden=128", "--model.heads=2",
              "--model.ffn=8", "--model.vocab=2056", "--data.seq_len=8", "--train.global_batch=1"}),
      source_dir());
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  for (const char* text : {"mHC forward of 8 x 4 x 128", "splits of 64, norms of 16 tokens",
                           "attention forward", "attention dq", "attention dkv", "64 by 128 tokens",
                           "logits backward", "chunks of 8 x 2048", "algorithm 3", ", chosen"})
    EXPECT_THAT(outcome.out, HasSubstr(text));
}

}  // namespace
}  // namespace braid::test
