#include "braid/base/file.h"
#include "braid/config/options.h"
#include "support/checks.h"
#include "support/configs.h"
#include "support/files.h"

namespace braid::test {
namespace {

TEST(Config, AFlagOverridesTheFileAndPathsStartWhereTheyWereWritten) {
  const Config config =
      config_of("[model]\nlayers = 2\nheads = 8\n[data]\ntrain = a.txt, ./b/*.txt\n",
                {"model.layers=3", "data.valid=c.txt"});
  EXPECT_EQ(config.model.layers, 3);
  EXPECT_EQ(config.model.kv_heads, 8);
  EXPECT_THAT(config.data.train, ElementsAre("/project/a.txt", "/project/b/*.txt"));
  EXPECT_THAT(config.data.valid, ElementsAre("/here/c.txt"));
  EXPECT_EQ(config.run.dir, fs::current_path() / "runs/small");
}

TEST(Config, ReadsFilesAsPeopleSaveThem) {
  const std::string clean =
      to_ini(config_of("[data]\ntrain = it's#1.txt\nshuffle = false\n[train]\nsteps = "
                       "20000\n[mhc]\nclamp = -3,3\n"));
  for (const char* text :
       {"\xEF\xBB\xBF[data]\r\ntrain = it's#1.txt\r\nshuffle = False\r\n[train]\r\nsteps = "
        "2e4\r\n[mhc]\r\nclamp = -3, +3",
        "; a note\n [ Data ] # here\n\tTrain\t=\t\"it's#1.txt\" ; it's "
        "mine\nshuffle=no\n\n[train]\nsteps: 20_000 # more\n[mhc]\nclamp = '-3,3'\n",
        "data.train='it''s#1.txt'\rdata.shuffle=0\rtrain.steps=\"20000\"\rmhc.clamp=-3.0,3\r"}) {
    EXPECT_EQ(to_ini(config_of(text)), clean) << text;
  }
}

TEST(Config, ABlendHasSectionsOrFlagsAndSurvivesItsOwnText) {
  const std::string text =
      "[source web]\ntrain = w\nweight = 3\n[Source  Code]\ntrain = c\nvalid = d\n";
  const Config config = config_of(text, {"source.web.weight=0.7", "source.new.train=n"});
  ASSERT_EQ(config.data.blend.size(), 3);
  EXPECT_THAT(config.data.blend[0].valid, ElementsAre("/project/d"));
  EXPECT_THAT(config.data.blend[1].train, ElementsAre("/here/n"));
  EXPECT_EQ(config.data.blend[2].weight, 0.7);
  EXPECT_EQ(to_ini(config_of(to_ini(config))), to_ini(config));
  EXPECT_THAT(config_of(text, {"data.train=x"}).data.blend, testing::IsEmpty());
  EXPECT_THAT(error_of([&] { config_of(text, {"source.wbe.weight=2"}); }),
              HasSubstr("source.wbe.train is not set"));
  EXPECT_THAT(error_of([&] { config_of(text + "[data]\ntrain = x"); }),
              HasSubstr("both give data"));
  EXPECT_THAT(error_of([&] { config_of(text + "wieght = 2"); }),
              HasSubstr("did you mean source.code.weight?"));
  EXPECT_THAT(error_of([&] { config_of("[source]\ntrain = x"); }), HasSubstr("a source's name"));
}

TEST(Config, EachMistakeIsNamedWithItsPlace) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[model]\nlayer = 2", "small.ini:2: unknown key model.layer; did you mean model.layers?"},
      {"[train]\nlr = 1", "did you mean optim.lr?"},
      {"[zebra]\nstripes = 1", "--help"},
      {"[model]\nlayers = two", "small.ini:2: model.layers = two: expected a whole number from 1"},
      {"[model]\nlayers = 2.5", "expected a whole number"},
      {"[train]\nsteps = 1.000", "expected a whole number"},
      {"[train]\nsteps = 99999999999999999999", "expected a whole number"},
      {"[model]\nstreams = 9", "from 2 to 8"},
      {"[model]\nresidual = dense", "expected one of mhc, mhc-shifted, mhc-lite, hc, dhc, plain"},
      {"[model]\nhidden = 100",
       "model.hidden = 100 (/project/small.ini:2) must be a multiple of twice model.heads = 4 (the "
       "default)"},
      {"[model]\nkv_heads = 3", "must be a multiple of model.kv_heads"},
      {"[optim]\nlr = nan", "expected a number"},
      {"[optim]\nlr = 0,001", "a comma is no decimal point"},
      {"[train]\nsteps = 1\xC2\xA0"
       "000",
       "no-break space"},
      {"[model]\nlayers = 1024\nhidden = 16777216\nffn = 1", "larger model than Braid can count"},
      {"[optim]\nbeta2 = 1", "below 1"},
      {"[optim]\nmin_lr = 1", "must not exceed optim.lr"},
      {"[optim]\nschedule = wsd\ndecay = 0", "needs some steps to fall over"},
      {"[run]\ntrace = 5-3", "such as 2, 10-12"},
      {"[run]\ntrace = 0", "count from 1"},
      {"[model]\nlayers =", "expected a whole number"},
      {"[mhc]\nclamp = 3,-3", "MIN below MAX"},
      {"[data]\nvalid = a\nvalid_fraction = 0.1", "keep one"},
      {"[data]\nvalid = a, synthetic", "cannot be mixed"},
      {"[train]\nsteps = 5\ntokens = 1e6", "keep one"},
      {"[model]\nlayers = 2\n\nlayers = 3",
       "small.ini:4: model.layers is already set at /project/small.ini:2"},
      {"[model\n", "small.ini:1: expected [section]"},
      {"[model]\nlayers 2", "small.ini:2: expected key = value"},
      {"[run]\ndir = \"open", "small.ini:2: the quote"}};
  for (const auto& mistake : cases) {
    EXPECT_THAT(error_of([&] { config_of(mistake.first, {"data.train=synthetic"}); }),
                HasSubstr(mistake.second));
  }
  EXPECT_THAT(error_of([] { config_of(""); }), HasSubstr("data.train is not set"));
}

TEST(Config, AFileThatIsNoTextIsRefusedAtOnce) {
  const TempDir dir;
  const auto refusal = [](const fs::path& file) {
    return error_of([&] { config::read_settings(file); });
  };
  EXPECT_THAT(refusal(dir.write("a.ini", "[data]\ntrain = caf\xE9.txt\n")),
              HasSubstr("a.ini:2: this is not UTF-8"));
  EXPECT_THAT(refusal(dir.write("b.ini", std::string("[\0m\0", 4))),
              HasSubstr("b.ini:1: this is not UTF-8"));
  EXPECT_THAT(refusal("/dev/zero"), HasSubstr("larger than 1 MiB"));
}

TEST(Config, AnEmptyFlagRestoresTheDefault) {
  EXPECT_EQ(config_of("[train]\nstop_after = 5\ninit = a.h5\n[optim]\nmin_lr = 0",
                      {"data.train=synthetic", "train.stop_after=", "train.init=", "optim.min_lr="})
                .spellings,
            synthetic_config().spellings);
}

TEST(Config, ABudgetOfTokensReplacesTheFilesSteps) {
  const std::string file = "[data]\ntrain = synthetic\nseq_len = 10\n[train]\nglobal_batch = 10\n";
  EXPECT_EQ(config_of(file + "steps = 3", {"train.tokens=1001"}).train.steps, 11);
  EXPECT_EQ(config_of(file + "tokens = 1001", {"train.steps=3"}).train.steps, 3);
  EXPECT_EQ(config_of(to_ini(config_of(file + "tokens = 1001"))).train.steps, 11);
}

TEST(Config, TheDefaultsInARunsConfigStillFollowTheFlags) {
  const std::string wsd = "[data]\ntrain = synthetic\n[optim]\nschedule = wsd\n";
  for (const std::string& original : {wsd, wsd + "min_lr = 0\ndecay = 7\n[model]\nffn = 50"}) {
    const std::string saved = to_ini(config_of(original));
    for (const char* flag : {"optim.lr=5e-5", "train.steps=50", "train.tokens=1e6", "model.heads=8",
                             "model.hidden=256", "data.seq_len=1024", "optim.min_lr=1e-5"}) {
      EXPECT_EQ(config_of(saved, {flag}).spellings, config_of(original, {flag}).spellings) << flag;
    }
  }
  EXPECT_THAT(warnings_about(config_of(to_ini(config_of(wsd)), {"optim.lr=0.01"})),
              ElementsAre(HasSubstr("optim.min_lr = 0.0001 is the default for that run")));
  EXPECT_EQ(config_of(wsd + "min_lr = 1e-4", {"optim.lr=0.01"}).schedule.min_lr, 1e-4);
}

std::string random_text(Draws& draws, std::string_view letters, int64_t most) {
  std::string text(draws.between(1, most), ' ');
  for (char& c : text) c = letters[draws.between(0, std::ssize(letters) - 1)];
  return text;
}

TEST(Config, AnyPathSurvivesBeingWrittenAndReadBack) {
  Draws draws(1);
  for (int trial = 0; trial < 300; ++trial) {
    const std::string path = "/x" + random_text(draws, "ab \t,#;'\"=:[]\\\xC3\xA9", 12);
    const std::string quoted = config::quote(path);
    const Config config = config_of("", {"run.dir=" + quoted, "data.train=" + quoted + ", b"});
    const Config again = config_of(to_ini(config));
    EXPECT_EQ(again.run.dir, path);
    EXPECT_THAT(again.data.train, ElementsAre(path, "/here/b"));
    EXPECT_EQ(again.spellings, config.spellings);
  }
}

TEST(Config, ADamagedFileIsReadOrRefusedAsBadInput) {
  Draws draws(1);
  const std::string good = to_ini(synthetic_config({"run.trace=2, 10 - 12"}));
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = good;
    text.replace(draws.between(0, std::ssize(text)), draws.between(0, 3),
                 random_text(draws, "09e.-,\"'#[]=\n\r ", 3));
    try {
      const Config config = config_of(text);
      EXPECT_EQ(config_of(to_ini(config)).spellings, config.spellings) << text;
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_LT(refused, 2000);
}

TEST(Config, ResumingAllowsOnlyWhatLeavesTheRunTheSame) {
  const std::string earlier = to_ini(synthetic_config());
  const auto resume = [&](const std::string& flag) {
    return check_resumable(synthetic_config({flag}), earlier);
  };
  EXPECT_THAT(resume("train.micro_batch=1"), testing::IsEmpty());
  EXPECT_THAT(resume("optim.lr=1e-3"), testing::IsEmpty());
  EXPECT_THAT(resume("train.steps=2000"),
              ElementsAre(HasSubstr("train.steps was 1000 and is now 2000")));
  EXPECT_EQ(error_of([&] { resume("train.seed=2"); }), "train.seed was 1 and is now 2");
  EXPECT_THAT(error_of([&] { resume("train.init=a.h5"); }), HasSubstr("train.init was unset"));
  EXPECT_THAT(check_resumable(synthetic_config({"train.init=/new/a.h5"}),
                              to_ini(synthetic_config({"train.init=/old/a.h5"}))),
              testing::IsEmpty());
}

TEST(Config, MilestonesAndSkipsAreChecked) {
  const auto refusal = [](const std::string& flag) {
    return error_of([&] { synthetic_config({flag}); });
  };
  EXPECT_EQ(synthetic_config({"optim.milestones=.80 : 0.50,9e-1:0"}).spelling("optim.milestones"),
            "0.8:0.5, 0.9:0");
  EXPECT_THAT(refusal("optim.schedule=step"), HasSubstr("needs optim.milestones"));
  EXPECT_THAT(refusal("optim.milestones=0.9:0.1, 0.8:0.3"), HasSubstr("0.8 follows 0.9"));
  EXPECT_THAT(refusal("optim.milestones=800:0.1"), HasSubstr("800 is no share of the run"));
  EXPECT_THAT(refusal("optim.skip_above=0.5"), HasSubstr("must be above 1"));
  EXPECT_THAT(refusal("data.skip_steps=1-9000000000000000000"), HasSubstr("more tokens than"));
}

TEST(Config, LengtheningSaysHowTheRateJumps) {
  const auto lengthen = [](const std::string& schedule, const std::string& length) {
    const Config earlier = synthetic_config({schedule, "optim.warmup=0", "train.tokens=204800"});
    return check_resumable(synthetic_config({schedule, "optim.warmup=0", length}), to_ini(earlier),
                           {.step = 100})
        .at(0);
  };
  EXPECT_THAT(lengthen("optim.schedule=cosine", "train.steps=202"),
              HasSubstr("from 0.0001 at step 100 to 0.00055 at step 101, a factor of 5.5"));
  EXPECT_THAT(lengthen("optim.schedule=constant", "train.steps=202"), Not(HasSubstr("jumps")));
}

TEST(Config, OnlySkipsThatHaveBegunArePast) {
  const std::string earlier = to_ini(synthetic_config({"data.skip_steps=3-4, 9-20, 11"}));
  const auto change = [&](const std::string& steps) {
    return describe_past_skips(synthetic_config({"data.skip_steps=" + steps}), earlier, 10);
  };
  EXPECT_EQ(change("9-20, 3-4, 12-15, 25"), "");  // Step 10 read batch 24.
  for (const char* steps : {"3-4, 9-19", "9-20", "3-4, 9-20, 24"})
    EXPECT_THAT(change(steps), HasSubstr("was 3-4, 9-20, 11 and is now")) << steps;
}

TEST(Config, EveryShippedConfigResolves) {
  int count = 0;
  for (const fs::path& file : fs::directory_iterator(source_dir() / "configs")) {
    if (fs::is_directory(file)) continue;
    EXPECT_NO_THROW(config::resolve(config::read_settings(file), {}, {file})) << file;
    ++count;
  }
  EXPECT_GE(count, 2);
}

TEST(Config, TheManualListsEveryKey) {
  std::string table = "| Key | Default | On resuming | Meaning |\n| --- | --- | --- | --- |\n";
  for (const config::Option& option : config::options_with({"NAME"})) {
    constexpr std::array kPolicies{"fixed", "movable", "notice", "rounds", "ahead", "free"};
    table += fmt::format("| `{}` | {} | {} | {} |\n", option.key,
                         option.fallback.empty() ? "none" : option.fallback,
                         kPolicies.at(static_cast<size_t>(option.on_resume)), option.help);
  }
  EXPECT_TRUE(read_file(source_dir() / "docs/configuration.md").ends_with(table))
      << "docs/configuration.md should end with:\n"
      << table;
}

}  // namespace
}  // namespace braid::test
