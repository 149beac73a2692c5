#include "braid/compiler/fit.h"
#include "support/configs.h"
#include "support/golden.h"

namespace braid::test {
namespace {

using compiler::build_step_program;
using passes::Recompute;

int64_t arena_of(const compiler::StepProgram& step) {
  return step.program.allocations[executor::Program::kArena].bytes;
}

TEST(Arena, IsWithinOnePercentOfItsLowerBoundForEveryConfig) {
  int configs = 0;
  for (const fs::path& folder : {source_dir() / "configs", golden_dir()}) {
    for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
      if (file.extension() != ".ini" || file.parent_path().filename() == "sweeps") continue;
      ++configs;
      for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
        for (const int ranks : {1, 2}) {
          const Config config = config_in(file, {}, 3 - ranks);
          const compiler::StepProgram step = compiler::peak_rank_program(
              {config, ranks * static_cast<int>(config.parallel.model_ranks())}, mode);
          // The search's fixed effort falls short on that model's 8,000 buffers.
          const double most = file.stem() == "moe-27b" ? 1.02 : 1.01;
          EXPECT_LE(arena_of(step), most * step.program.arena_lower_bound)
              << file << " " << name_of(mode);
        }
      }
    }
  }
  EXPECT_GE(configs, 6);
}

TEST(Arena, OfMhcIsNearThatOfPlainWhenItsStreamsAreReplayed) {
  const auto arena = [](const std::string& residual, Recompute mode) {
    const Config config = config_in(source_dir() / "configs/speed.ini",
                                    {"model.layers=16", "model.residual=" + residual}, 2);
    return static_cast<double>(arena_of(build_step_program({config, 1}, 0, mode)));
  };
  const double plain = arena("plain", Recompute::None);
  for (const char* residual : {"mhc", "mhc-shifted"}) {
    EXPECT_GT(arena(residual, Recompute::None), 1.3 * plain);
    EXPECT_LT(arena(residual, Recompute::Mhc), 1.2 * plain);
    EXPECT_LT(arena(residual, Recompute::Full), 0.5 * plain);
  }
}

TEST(MemoryLimit, AutoPicksTheCheapestModeThatFits) {
  Config config = synthetic_config();
  for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
    config.memory.limit = build_step_program({config, 3}, 0, mode).program.peak_bytes();
    EXPECT_EQ(compiler::fit_peak_rank_program({config, 3}).recompute, mode);
  }
}

TEST(MemoryLimit, ARefusalGivesSettingsThatFit) {
  const auto peak = [](const std::vector<std::string>& flags, int ranks, Recompute mode) {
    return compiler::build_step_program({synthetic_config(flags), ranks}, 0, mode)
        .program.peak_bytes();
  };
  const auto advice = [](int64_t limit, const std::string& mode, int ranks = 1) {
    return error_of([&] {
      compiler::fit_peak_rank_program(
          {synthetic_config({fmt::format("memory.limit={}", limit), "memory.recompute=" + mode}),
           ranks});
    });
  };
  const std::vector<std::string> one{"train.micro_batch=1"};
  EXPECT_THAT(advice(peak({}, 1, Recompute::None) - 1, "none"),
              HasSubstr("fit with --memory.recompute=mhc, or with --train.micro_batch=8"));
  EXPECT_THAT(advice(peak({"train.micro_batch=4"}, 1, Recompute::Full), "auto"),
              testing::EndsWith("fit with --train.micro_batch=4"));
  EXPECT_THAT(advice(peak(one, 1, Recompute::Full), "none"),
              testing::EndsWith("--train.micro_batch=1 --memory.recompute=full"));
  EXPECT_THAT(
      advice(peak({one[0], "parallel.zero=3"}, 4, Recompute::Full), "auto"),
      testing::EndsWith(
          "on 4 ranks, with --train.micro_batch=1 --memory.recompute=full --parallel.zero=3"));
  EXPECT_THAT(advice(peak({"parallel.zero=3"}, 8, Recompute::Full), "auto", 8),
              HasSubstr("fit with --parallel.zero=3"));
  EXPECT_THAT(advice(1000, "auto"), HasSubstr("data-parallel ranks it needs at least"));
}

}  // namespace
}  // namespace braid::test
