#include "braid/config/weight_groups.h"

#include "braid/compiler/muon_rounds.h"
#include "braid/compiler/step_program.h"
#include "support/checks.h"
#include "support/configs.h"
#include "support/thread_job.h"

namespace braid::test {
namespace {

using graph::Segment;
using optim::Method;

std::map<std::string, optim::WeightGroup> groups_by_name(const std::vector<std::string>& flags) {
  const Config config = synthetic_config(flags);
  std::map<std::string, optim::WeightGroup> groups;
  for (const model::WeightInfo& weight : model::list_weights(config.model))
    groups[weight.name] = config::group_of(config, weight);
  return groups;
}

TEST(WeightGroups, MuonTakesOnlyTheMatricesOfAttentionAndMlps) {
  int matrices = 0;
  for (const auto& [name, group] :
       groups_by_name({"optim.name=muon", "model.attention=mla", "moe.experts=3", "moe.shared=1",
                       "moe.dense_layers=1"})) {
    const bool is_projection = name.find("_proj") != std::string::npos;
    EXPECT_EQ(group.method, is_projection                       ? Method::Muon
                            : name.ends_with("correction_bias") ? Method::Balancing
                                                                : Method::AdamW)
        << name;
    matrices += is_projection ? 1 : 0;
  }
  EXPECT_EQ(matrices, 4 * 4 + 3 + 3 * 12);
}

TEST(WeightGroups, TheLastGlobThatMatchesDecides) {
  auto groups = groups_by_name({"train.freeze=layers.*, !layers.1.*, layers.1.mlp.up_proj.weight",
                                "optim.lr_scale=* : 2, layers.1.self_attn.*:0.5",
                                "optim.no_decay=embed_tokens.weight"});
  EXPECT_EQ(groups.at("layers.0.mlp.down_proj.weight").method, Method::Frozen);
  EXPECT_EQ(groups.at("layers.1.mlp.up_proj.weight").method, Method::Frozen);
  EXPECT_EQ(groups.at("layers.1.mlp.down_proj.weight"),
            (optim::WeightGroup{Method::AdamW, 2, 0.1}));
  EXPECT_EQ(groups.at("layers.1.self_attn.q_proj.weight"),
            (optim::WeightGroup{Method::AdamW, 0.5, 0.1}));
  EXPECT_EQ(groups.at("embed_tokens.weight"), (optim::WeightGroup{Method::AdamW, 2, 0}));
  EXPECT_EQ(groups.at("norm.weight"), (optim::WeightGroup{Method::AdamW, 2, 0}));
}

TEST(WeightGroups, AGlobThatDoesNothingIsRefused) {
  for (const auto& [flag, message] : std::map<std::string, std::string>{
           {"train.freeze=embed_tokens",
            "embed_tokens matches no weight; did you mean embed_tokens.*?"},
           {"train.freeze=layers.{0,1}.*", "commas separate globs"},
           {"train.freeze=model.norm.weight", "did you mean norm.weight?"},
           {"train.freeze=*, !layers.4.*",
            "layers.4.* matches no weight; this model's have names such as"},
           {"train.freeze=!*_hc.*", "so start with *"},
           {"train.freeze=*", "leaves no weight to train"},
           {"optim.no_decay=bias", "bias matches no weight"},
           {"optim.lr_scale=*.experts.*:2", "*.experts.* matches no weight"},
           {"optim.lr_scale=*_hc.*", "expected a list such as"},
           {"optim.lr_scale=*_hc.*:-1", "expected a number"}}) {
    const std::vector<std::string> flags{flag};
    EXPECT_THAT([&] { synthetic_config(flags); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(message)));
  }
}

TEST(FrozenWeights, EndTheBackwardPass) {
  const Config config =
      synthetic_config({"train.freeze=embed_tokens.*, layers.[012].*", "parallel.pipeline=2"});
  const compiler::ParallelPlan plan(config, 4);
  const executor::Program first = compiler::build_step_program(plan, 0).program;
  for (const Segment segment : {Segment::ReceiveGradient, Segment::Backward, Segment::Update})
    EXPECT_THAT(first.segment(segment), testing::IsEmpty()) << name_of(segment);
  for (const executor::Allocation& allocation : first.allocations)
    EXPECT_NE(allocation.storage, graph::Storage::OptimizerState) << allocation.name;
  const executor::Program last = compiler::build_step_program(plan, 1).program;
  EXPECT_THAT(last.segment(Segment::SendGradient), testing::IsEmpty());
  EXPECT_THAT(last.segment(Segment::Backward), testing::Not(testing::IsEmpty()));
  for (const executor::Instruction& instruction : last.segment(Segment::Backward))
    EXPECT_GE(instruction.node.scope.layer, 2) << instruction.node.op->name();
}

TEST(FrozenWeights, KeepTheirBitsAndHaveNoState) {
  const compiler::ParallelPlan plan(
      synthetic_config({"model.layers=1", "model.hidden=16", "data.seq_len=8", "model.dtype=bf16",
                        "moe.experts=3", "moe.bias_rate=0.1", "train.freeze=*, !*_hc.*"}),
      2);
  const ThreadJob initial = ThreadJob().train(plan, 0), trained = ThreadJob().train(plan, 2);
  int moved = 0;
  for (const auto& [path, array] : trained.state) {
    if (path.find("_hc.") != std::string::npos) {
      moved += array.values == initial.state.at(path).values ? 0 : 1;
      continue;
    }
    EXPECT_THAT(path, testing::StartsWith("params/"));
    EXPECT_EQ(array.values, initial.state.at(path).values) << path;
  }
  EXPECT_GT(moved, 0);
}

TEST(MuonOwners, AreWithinOneMatrixOfEachOther) {
  for (int seed = 0; seed < 200; ++seed) {
    Draws draws(seed);
    std::vector<int64_t> loads(draws.between(1, 9)), sums(loads.size());
    int64_t largest = 0;
    for (int round = 0; round < 4; ++round) {
      std::vector<int64_t> costs(draws.between(1, 12));
      for (int64_t& cost : costs) largest = std::max(largest, cost = draws.between(1, 100));
      const std::vector<int> owners = compiler::assign_owners(costs, loads);
      for (size_t i = 0; i < costs.size(); ++i) sums.at(owners.at(i)) += costs[i];
      ASSERT_EQ(loads, sums);
      ASSERT_LE(std::ranges::max(loads) - std::ranges::min(loads), largest) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace braid::test
