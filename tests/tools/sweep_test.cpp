#include <set>

#include "braid/base/file.h"
#include "braid/tools/report/statistics.h"
#include "braid/tools/sweep/grid.h"
#include "support/checks.h"
#include "support/configs.h"
#include "support/files.h"

namespace braid::test {
namespace {

using sweep::Grid;
using sweep::SweepRun;
using sweep::Where;
using Texts = std::vector<std::string>;

class Sweep : public testing::Test {
 protected:
  Grid grid_of(const std::string& text, const Texts& flags = {}, Where where = Where::Here) {
    dir_.write("base.ini",
               "[model]\nlayers = 1\nhidden = 16\n[data]\ntrain = synthetic\nseq_len = 8\n");
    return make_grid(
        sweep::parse_sweep("[sweep]\nbase = base.ini\n" + text, dir_ / "s.ini", settings_of(flags)),
        dir_ / "out", where);
  }

  Texts names_of(const std::string& text, const Texts& flags = {}, Where where = Where::Here) {
    Texts names;
    for (const SweepRun& run : grid_of(text, flags, where).runs) names.push_back(run.row.name());
    return names;
  }

  std::string folder_of(const std::string& text) { return grid_of(text).runs.at(0).row.folder; }

  TempDir dir_;
};

TEST_F(Sweep, IsTheProductOfItsListsAndPoints) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Draws draws(seed);
    std::string text;
    size_t expected = 1;
    for (const char* key : {"ranks", "train.seed", "optim.warmup"}) {
      const int64_t count = draws.between(1, 3);
      const char* comma = draws.between(0, 1) == 0 ? "," : " , ";
      text += fmt::format("{} = 1", key);
      for (int64_t i = 2; i <= count; ++i) text += fmt::format("{}{}", comma, i);
      text += draws.between(0, 1) == 0 ? "\n" : " ; a remark\r\n";
      expected *= count;
    }
    const int64_t points = draws.between(0, 2);
    for (int64_t i = 1; i <= points; ++i)
      text += fmt::format("[Point P.{0}]\nmodel.layers = {0}\n", i);
    std::set<std::string> folders;
    for (const SweepRun& run : grid_of(text).runs) {
      EXPECT_TRUE(run.runs()) << run.row.error;
      EXPECT_EQ(run.row.point, points == 0 ? "" : fmt::format("P.{}", run.config.model.layers));
      EXPECT_EQ(run.row.cells.at("train.seed"), std::to_string(run.config.train.seed));
      folders.insert(run.row.folder);
    }
    EXPECT_EQ(folders.size(), expected * std::max<int64_t>(points, 1)) << text;
  }
}

TEST_F(Sweep, RunsThatDifferInAnIgnoredKeyAreOne) {
  EXPECT_THAT(names_of("model.residual = plain, mhc\nmodel.streams = 2, 4"),
              ElementsAre("plain", "mhc, streams=2", "mhc, streams=4"));
  EXPECT_EQ(names_of("model.residual = hc\nmhc.sinkhorn_iters = 5, 9").size(), 1);
  EXPECT_EQ(names_of("optim.lr = 1e-3, 0.001").size(), 1);
  EXPECT_EQ(names_of("slurm.partition = a, b").size(), 1);
  EXPECT_EQ(names_of("slurm.partition = a, b", {}, Where::Slurm).size(), 2);
  EXPECT_EQ(names_of("checkpoint.every = 0, 1, 500").size(), 3);
  const Grid twins = grid_of("[point a]\n[point b]\nmodel.layers = 1");
  EXPECT_EQ(twins.runs.at(0).row.folder, twins.runs.at(1).row.folder);
  EXPECT_FALSE(twins.runs[1].runs());
}

TEST_F(Sweep, PointsBeatListsAndFlagsBeatBoth) {
  const std::string text = "train.steps = 5, 6\n[point a]\ntrain.tokens = 256\nranks = 2";
  EXPECT_EQ(grid_of(text).runs.size(), 1);
  EXPECT_EQ(grid_of(text).runs[0].config.train.steps, 2);
  EXPECT_EQ(grid_of(text).runs[0].row.ranks, 2);
  EXPECT_THAT(names_of(text, {"train.steps=7,8"}), ElementsAre("a, steps=7", "a, steps=8"));
  EXPECT_EQ(grid_of("mhc.clamp = \"-1,2\", '0,0'").runs.at(0).config.model.mhc.clamp_max, 2);
}

TEST_F(Sweep, WeakScalingMultipliesTheBatch) {
  const Grid grid = grid_of("scaling = weak\nranks = 1, 3\ntrain.global_batch = 2");
  EXPECT_EQ(grid.runs.at(0).config.train.global_batch, 2);
  EXPECT_EQ(grid.runs.at(1).config.train.global_batch, 6);
  EXPECT_EQ(grid.runs[0].config.train.threads, grid.runs[1].config.train.threads);
}

TEST_F(Sweep, AFolderFollowsWhatItsRunComputes) {
  const std::string first = folder_of("");
  fs::create_directories(dir_ / "out" / first);
  EXPECT_EQ(folder_of("train.seed = 1, 2\nranks = 1, 2\ntrain.max_minutes = 3\n[point new]"),
            first);
  EXPECT_NE(folder_of("optim.lr = 0.5"), first);
  dir_.write(fs::path("out") / first / "launch.ini", "[train]\nthreads = 999");
  EXPECT_EQ(folder_of(""), first);
  EXPECT_NE(folder_of("ranks = 1, 2"), first);
  const auto folder_with = [&](const std::string& text, const std::string& content) {
    dir_.write("file", content);
    return folder_of(text + " = file");
  };
  EXPECT_NE(folder_with("data.valid", "some earlier text"),
            folder_with("data.valid", "some changed text"));
  const std::string golden =
      "model.residual = plain\nmodel.vocab = 37\nmodel.layers = 3\nmodel.hidden = 24\n"
      "model.heads = 6\nmodel.ffn = 29\ntrain.init";
  EXPECT_NE(folder_with(golden, read_file(golden_dir() / "plain/init.h5")),
            folder_with(golden, read_file(golden_dir() / "plain/expected.h5")));
  EXPECT_THAT(folder_of("optim.lr = 0.5\n[point ../$(a) '%j]"),
              testing::MatchesRegex("runs/a-j-[0-9a-f]+"));
}

TEST_F(Sweep, AnImpossibleRunIsARow) {
  const Grid grid = grid_of(
      "[point layout]\nparallel.tensor = 2\n[point memory]\nmemory.limit = 1kB\n"
      "[point data]\ndata.train = absent\n[point within]\ndata.train = .\n[point good]");
  ASSERT_EQ(grid.runs.size(), 5);
  EXPECT_THAT(grid.runs[0].row.error, HasSubstr("parallel.tensor"));
  EXPECT_THAT(grid.runs[1].row.error, HasSubstr("memory.limit"));
  EXPECT_THAT(grid.runs[2].row.error, HasSubstr("absent does not exist"));
  EXPECT_THAT(grid.runs[3].row.error, HasSubstr("lies in the data's"));
  EXPECT_TRUE(grid.runs[4].runs());
}

TEST_F(Sweep, AMistakeNamesItsLine) {
  for (const auto& fault : std::vector<std::pair<std::string, std::string>>{
           {"model.hiden = 8", "did you mean model.hidden"},
           {"model.residual = plain, mch", "= mch: expected one of"},
           {"ranks = 1, 0", "ranks = 0"},
           {"train.tokens = 400,000", "is 400,000 one value or two"},
           {"optim.lr = 0,1, 0,3", "is 0,1 one value or two"},
           {"train.seed = 1,,2", "empty entry"},
           {"scaling = both", "strong, weak"},
           {"run.dir = x", "a sweep chooses"},
           {"slurm.nodes = 2", "the sweep decides"},
           {"[train]", "has the sections"}}) {
    EXPECT_THAT(error_of([&] { grid_of(fault.first); }),
                AllOf(HasSubstr("s.ini:3"), HasSubstr(fault.second)));
  }
  EXPECT_THAT(error_of([&] { grid_of("[point a]\n[point a]"); }), HasSubstr("already a point"));
}

TEST(ShippedSweeps, HaveOnlyPossibleRuns) {
  int runs = 0;
  for (const fs::path& file : fs::directory_iterator(source_dir() / "configs/sweeps")) {
    // Some name a corpus that this machine need not have.
    const auto sweep = sweep::parse_sweep(config::read_config_text(file), file,
                                          {{"data.train", "synthetic", "command line"}});
    for (const SweepRun& run : make_grid(sweep, "/nowhere", Where::Here).runs) {
      EXPECT_TRUE(run.runs()) << run.row.error;
      ++runs;
    }
  }
  EXPECT_EQ(runs, 32 + 2 * 37 + 120 + 90);
}

TEST(Statistics, GiveStudentsIntervalAndThePowerLaw) {
  const report::Estimate three = report::estimate_mean({1, 2, 6});
  EXPECT_DOUBLE_EQ(three.mean, 3);
  EXPECT_NEAR(three.half_width.value(), 4.302653 * std::sqrt(7.0 / 3), 1e-5);
  EXPECT_FALSE(report::estimate_mean({1}).half_width);

  const report::PowerLaw law = report::fit_power_law({{1, 8}, {4, 4}, {16, 2}}).value();
  EXPECT_NEAR(law.scale, 8, 1e-12);
  EXPECT_NEAR(law.exponent, -0.5, 1e-12);
  EXPECT_NEAR(law.r_squared, 1, 1e-12);
  EXPECT_FALSE(report::fit_power_law({{2, 1}, {2, 3}}));
}

}  // namespace
}  // namespace braid::test
