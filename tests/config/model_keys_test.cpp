#include "braid/config/parameter_counts.h"
#include "braid/config/resume_rules.h"
#include "braid/config/saved_config.h"
#include "support/checks.h"
#include "support/configs.h"
#include "support/files.h"

namespace braid::test {
namespace {

using KeyFlags = std::vector<std::string>;

/// The saved config of a release that had no [mla], no [moe] and no sliding windows.
std::string without_later_keys(const Config& config) {
  std::string text;
  for (const Setting& setting : config::parse_ini(to_ini(config), "config.ini")) {
    const std::string& key = setting.key;
    if (!key.starts_with("mla.") && !key.starts_with("moe.") && key != "model.sliding_window" &&
        key != "model.head_dim" && key != "model.rope_type")
      text += fmt::format("{} = {}\n", key, setting.value);
  }
  return text;
}

TEST(ModelKeys, EachMistakeIsNamed) {
  const std::vector<std::pair<KeyFlags, std::string>> cases{
      {{"model.head_dim=7"}, "model.head_dim = 7 (command line) must be even"},
      {{"model.attention=mla", "mla.qk_rope_head_dim=5"}, "mla.qk_rope_head_dim = 5"},
      {{"model.attention=mla", "model.qk_norm=true"}, "is for gqa"},
      {{"model.attention=mha"}, "expected one of gqa, mla"},
      {{"model.rope_type=default", "model.rope_factor=2"}, "has no use for model.rope_factor"},
      {{"model.rope_type=yarn", "model.rope_factor=2", "model.rope_beta_slow=40"},
       "must not exceed model.rope_beta_fast"},
      {{"moe.expert=8"}, "did you mean moe.experts?"},
      {{"moe.experts=1"}, "moe.top_k = 2 (the default) must not exceed moe.experts"},
      {{"moe.experts=8", "moe.groups=3"}, "must be a multiple of moe.groups"},
      {{"moe.experts=8", "moe.groups=2", "moe.top_groups=3"}, "must not exceed moe.groups"},
      {{"moe.experts=8", "moe.groups=4", "moe.top_groups=1", "moe.top_k=3"},
       "exceeds the 2 experts"},
      {{"moe.experts=8", "moe.capacity=0.9"}, "moe.capacity = 0.9: expected"},
      {{"moe.experts=8", "moe.bias_rate=-1"}, "moe.bias_rate = -1: expected"},
      {{"parallel.expert=2"}, "with moe.experts = 0 (the default) there are none"},
      {{"parallel.expert=2", "moe.experts=8", "moe.dense_layers=4"}, "with moe.dense_layers = 4"},
      {{"moe.experts=8", "moe.bias_rate=0.001", "train.reproducible=true",
        "train.global_batch=16385", "data.seq_len=1024"},
       "needs exact loads"},
      {{"moe.experts=4096", "moe.ffn=16777216", "model.hidden=65536"}, "than Braid can count"}};
  for (const auto& mistake : cases)
    EXPECT_THAT(error_of([&] { synthetic_config(mistake.first); }), HasSubstr(mistake.second));
}

TEST(ModelKeys, AHeadOfItsOwnWidthNeedNotDivideTheHiddenSize) {
  EXPECT_EQ(synthetic_config({"model.hidden=50", "model.head_dim=6"}).model.key_width(), 6);
  EXPECT_EQ(synthetic_config({"model.hidden=50", "model.attention=mla"}).model.key_width(), 192);
}

TEST(ModelKeys, AMixtureThatCannotLearnToRouteIsWarnedOf) {
  EXPECT_THAT(warnings_about(synthetic_config({"moe.experts=8", "moe.top_k=1"})),
              ElementsAre(HasSubstr("cannot train the router")));
  EXPECT_THAT(warnings_about(synthetic_config({"moe.experts=8", "moe.dense_layers=4"})),
              ElementsAre(HasSubstr("has no experts")));
}

TEST(ModelKeys, AKeyThatDoesNothingIsWarnedOf) {
  for (const std::string flag :
       {"moe.top_k=3", "mla.kv_lora_rank=32", "model.full_layers=1", "model.rope_type=yarn"}) {
    EXPECT_THAT(warnings_about(synthetic_config({flag})),
                ElementsAre(HasSubstr(flag.substr(0, flag.find('=')) + " does nothing")));
  }
}

TEST(ModelKeys, TheExpertsDefaultsInARunsConfigFollowTheFlags) {
  for (const KeyFlags& original : {KeyFlags{}, KeyFlags{"moe.experts=8"}}) {
    const Config config = config_of(to_ini(synthetic_config(original)),
                                    {"moe.experts=8", "moe.top_k=4", "moe.groups=2"});
    EXPECT_EQ(config.model.moe.ffn, 384 / 4);
    EXPECT_EQ(config.model.moe.top_groups, 2);
  }
  const std::string chosen = to_ini(synthetic_config({"moe.experts=8", "moe.ffn=10"}));
  EXPECT_EQ(config_of(chosen, {"moe.top_k=4"}).model.moe.ffn, 10);
  EXPECT_EQ(config_of(without_later_keys(synthetic_config()), {"model.heads=8"}).model.kv_heads, 8);
}

TEST(ModelKeys, ARunResumesOnlyWithItsOwnModel) {
  const std::string earlier = to_ini(synthetic_config({"moe.experts=8"}));
  const auto resume = [&](const std::string& flag) {
    return check_resumable(synthetic_config({"moe.experts=8", flag}), earlier);
  };
  for (const char* flag : {"parallel.expert=2", "moe.capacity=2", "model.head_dim=32"})
    EXPECT_THAT(resume(flag), testing::IsEmpty()) << flag;
  EXPECT_EQ(error_of([&] { resume("moe.top_k=3"); }), "moe.top_k was 2 and is now 3");
  EXPECT_EQ(error_of([&] { resume("model.head_dim=16"); }), "model.head_dim was 0 and is now 16");

  const std::string old = without_later_keys(synthetic_config());
  EXPECT_THAT(check_resumable(synthetic_config({"model.rope_type=default"}), old),
              testing::IsEmpty());
  EXPECT_EQ(error_of([&] { check_resumable(synthetic_config({"moe.experts=8"}), old); }),
            "moe.experts was 0 and is now 8");
}

TEST(ModelKeys, ABranchIsWarnedOfAnotherModelAlsoInKeysThatItsCheckpointLacks) {
  const auto changes = [](const std::string& saved, const KeyFlags& flags) {
    return changes_of_model(synthetic_config(flags), config::parse_ini(saved, "config.ini"));
  };
  EXPECT_THAT(changes(without_later_keys(synthetic_config()), {"model.sliding_window=8"}),
              ElementsAre(HasSubstr("model.sliding_window was 0 in train.branch and is now 8")));
  const std::string mixture = to_ini(synthetic_config({"moe.experts=8", "model.head_dim=32"}));
  EXPECT_THAT(changes(mixture, {"moe.experts=8", "moe.scale=2", "moe.bias_rate=0.01"}),
              ElementsAre(HasSubstr("moe.scale was 1")));
}

TEST(ParameterCounts, ATokenUsesItsTopExpertsAndAllElse) {
  const config::ParameterCounts counts = config::count_parameters(
      synthetic_config({"model.residual=plain", "model.layers=3", "model.hidden=8", "model.ffn=7",
                        "moe.experts=5", "moe.ffn=3", "moe.shared=1", "moe.dense_layers=1"})
          .model);
  constexpr int64_t kExpert = int64_t{3} * 8 * 3;
  // Attention and norms, the dense MLP, the routers with their biases, and the shared experts.
  constexpr int64_t kAlways = 3 * (4 * 64 + 16) + 8 + 3 * 8 * 7 + 2 * (5 * 8 + 5 + kExpert);
  EXPECT_EQ(counts.embedding, 2 * 256 * 8);
  EXPECT_EQ(counts.non_embedding(), kAlways + kExpert * 2 * 5);
  EXPECT_EQ(counts.active_non_embedding(), kAlways + kExpert * 2 * 2);
}

TEST(ParameterCounts, TheLargeMixtureHasTheSizeOfItsName) {
  const config::ParameterCounts counts =
      config::count_parameters(config_in(source_dir() / "configs/moe-27b.ini").model);
  EXPECT_NEAR(counts.total, 27e9, 0.1e9);
  EXPECT_NEAR(counts.active, 4.4e9, 0.1e9);
}

}  // namespace
}  // namespace braid::test
