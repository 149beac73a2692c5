#include "braid/train/fit.h"
#include "support/configs.h"
#include "support/golden.h"

namespace braid::test {
namespace {

using passes::Recompute;

int64_t arena_of(const train::StepProgram& step) {
  return step.program.blocks[executor::Program::kArena].bytes;
}

train::Config config_in(const fs::path& file,
                        const std::vector<std::pair<std::string, std::string>>& flags = {},
                        int threads = 2) {
  std::vector<train::Setting> settings(flags.size());
  for (size_t i = 0; i < flags.size(); ++i) settings[i] = {flags[i].first, flags[i].second};
  return train::resolve(train::read_settings(file), settings, {file, threads});
}

TEST(Arena, IsWithinOnePercentOfItsLowerBoundForEveryConfig) {
  int configs = 0;
  for (const fs::path& folder : {source_dir() / "configs", golden_dir()}) {
    for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
      if (file.extension() != ".ini") continue;
      ++configs;
      for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
        for (const int ranks : {1, 2}) {
          const train::StepProgram step =
              build_step_program(config_in(file, {}, 3 - ranks), {0, ranks}, mode);
          EXPECT_LE(arena_of(step), 1.01 * step.program.arena_lower_bound)
              << file << " " << name_of(mode);
        }
      }
    }
  }
  EXPECT_GE(configs, 6);
}

TEST(Arena, OfMhcIsNearThatOfPlainWhenItsStreamsAreReplayed) {
  const auto arena = [](const char* residual, Recompute mode) {
    const train::Config config = config_in(source_dir() / "configs/speed.ini",
                                           {{"model.layers", "16"}, {"model.residual", residual}});
    return static_cast<double>(arena_of(build_step_program(config, {}, mode)));
  };
  const double plain = arena("plain", Recompute::None);
  for (const char* residual : {"mhc", "mhc-shifted"}) {
    EXPECT_GT(arena(residual, Recompute::None), 1.3 * plain);
    EXPECT_LT(arena(residual, Recompute::Mhc), 1.2 * plain);
    EXPECT_LT(arena(residual, Recompute::Full), 0.5 * plain);
  }
}

TEST(MemoryLimit, AutoPicksTheCheapestModeThatFits) {
  train::Config config = synthetic_config();
  for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
    config.memory.limit = build_step_program(config, {0, 3}, mode).program.peak_bytes();
    for (const int rank : {0, 2}) EXPECT_EQ(fit_step_program(config, {rank, 3}).recompute, mode);
  }
}

TEST(MemoryLimit, ARefusalGivesSettingsThatFit) {
  const auto peak = [](const std::vector<std::string>& flags, int ranks, Recompute mode) {
    return build_step_program(synthetic_config(flags), {0, ranks}, mode).program.peak_bytes();
  };
  const auto advice = [](int64_t limit, const std::string& mode) {
    return error_of([&] {
      fit_step_program(
          synthetic_config({fmt::format("memory.limit={}", limit), "memory.recompute=" + mode}),
          {});
    });
  };
  const std::vector<std::string> one{"train.micro_batch=1"};
  EXPECT_THAT(advice(peak({}, 1, Recompute::None) - 1, "none"),
              HasSubstr("fit with --memory.recompute=mhc, or with --train.micro_batch=8"));
  EXPECT_THAT(advice(peak({"train.micro_batch=4"}, 1, Recompute::Full), "auto"),
              testing::EndsWith("fit with --train.micro_batch=4"));
  EXPECT_THAT(advice(peak(one, 1, Recompute::Full), "none"),
              testing::EndsWith("--train.micro_batch=1 --memory.recompute=full"));
  EXPECT_THAT(advice(peak(one, 4, Recompute::Full), "auto"), HasSubstr("on 4 ranks"));
  EXPECT_THAT(advice(1000, "auto"), HasSubstr("on any number of ranks this model needs at least"));
}

}  // namespace
}  // namespace braid::test
