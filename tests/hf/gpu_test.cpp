#include "support/device.h"
#include "support/golden_model.h"

namespace braid::test {
namespace {

class GpuTypes : public testing::TestWithParam<std::string> {};

TEST_P(GpuTypes, MatchTransformers) {
  const GoldenModel model(GetParam());
  const std::string device = "train.device=" + test_gpu();
  if (model.has_experts()) {
    model.expect_same_steps({4, {device, "parallel.expert=4", "moe.capacity=1"}});
  } else {
    model.expect_same_steps({2, {device, "parallel.tensor=2"}});
  }
}

INSTANTIATE_TEST_SUITE_P(All, GpuTypes, testing::ValuesIn(kGoldenModels));

}  // namespace
}  // namespace braid::test
