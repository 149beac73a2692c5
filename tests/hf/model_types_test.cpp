// Each model type trains as it does in transformers, under every axis.

#include "support/golden_model.h"

namespace braid::test {
namespace {

/// A step has 5 sequences. The models have 1 to 3 key-value heads, and 3 to 9 experts.
const std::vector<GoldenModel::Layout> kTypeLayouts{
    {1, {}},
    {3, {"parallel.zero=3"}},
    {2, {"parallel.tensor=2", "memory.recompute=full"}},
    {4, {"parallel.tensor=4"}},
    {3, {"parallel.context=3"}},
    {3, {"parallel.pipeline=3", "train.micro_batch=1"}}};
const std::vector<GoldenModel::Layout> kExpertLayouts{
    {2, {"parallel.expert=2", "memory.recompute=full"}},
    {3, {"parallel.expert=3", "moe.capacity=1"}},
    {4, {"parallel.expert=2", "parallel.zero=3"}},
    {10, {"parallel.expert=10", "moe.capacity=1"}},
    {8, {"parallel.expert=2", "parallel.tensor=2", "parallel.pipeline=2", "moe.capacity=1"}},
    {4, {"parallel.expert=2", "parallel.context=2", "parallel.zero=2"}}};

class TypeLayouts : public testing::TestWithParam<std::string> {};

TEST_P(TypeLayouts, MatchTransformers) {
  const GoldenModel model(GetParam());
  for (const GoldenModel::Layout& layout : kTypeLayouts) model.expect_same_steps(layout);
  if (!model.has_experts()) return;
  for (const GoldenModel::Layout& layout : kExpertLayouts) model.expect_same_steps(layout);
}

INSTANTIATE_TEST_SUITE_P(All, TypeLayouts, testing::ValuesIn(kGoldenModels));

}  // namespace
}  // namespace braid::test
