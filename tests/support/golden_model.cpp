#include "support/golden_model.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "braid/hf/json_file.h"
#include "braid/hf/weights.h"
#include "braid/model/weight_list.h"
#include "support/configs.h"
#include "support/thread_job.h"

namespace braid::test {
namespace {

Config config_starting_from(const fs::path& folder, Words flags) {
  flags.insert(flags.end(), {"train.init=" + folder.string(), "data.valid="});
  return config_in(folder.parent_path() / "run.ini", flags);
}

}  // namespace

GoldenModel::GoldenModel(const std::string& name) : folder_(golden_dir() / "transformers" / name) {
  const model::ModelConfig config = config_starting_from(folder_, {}).model;
  has_experts_ = config.moe.experts > 0;
  const std::vector<model::WeightInfo> list = model::list_weights(config);
  std::set<std::string> names;
  for (const model::WeightInfo& weight : list) names.insert(weight.name);
  const hf::PretrainedWeights stored(folder_, names);
  for (const model::WeightInfo& weight : list) {
    const Box whole{{0, rows_of(weight.shape)}, {0, columns_of(weight.shape)}};
    weights_["params/" + weight.name].values = stored.read(weight.name, weight.shape, whole);
  }
}

void GoldenModel::expect_same_steps(const Layout& layout) const {
  SCOPED_TRACE(fmt::format("{} on {} ranks", layout.flags, layout.ranks));
  const nlohmann::json expected = hf::read_object(folder_ / "expected.json");
  const std::vector<double> losses = expected["loss"], norms = expected["grad_norm"];
  ThreadJob job{weights_};
  job.train({config_starting_from(folder_, layout.flags), layout.ranks}, std::ssize(losses));
  EXPECT_THAT(job.loss, testing::Pointwise(testing::DoubleNear(2e-5), losses));
  ASSERT_EQ(job.grad_norm.size(), norms.size());
  for (size_t i = 0; i < norms.size(); ++i)
    EXPECT_NEAR(job.grad_norm[i] / norms[i], 1, 2e-4) << "step " << i + 1;
}

}  // namespace braid::test
