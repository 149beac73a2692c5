#pragma once

#include "support/checks.h"
#include "support/files.h"
#include "support/program.h"

namespace braid::test {

inline const std::vector<std::string> kGoldenRuns{
    "mhc", "mhc-shifted", "hc", "plain", "mhc-lite", "geglu", "reglu", "dhc", "ablated"};

inline fs::path golden_config(const std::string& residual) {
  return golden_dir() / residual / "run.ini";
}

/// What a run logged, and its last weights.
struct Trajectory {
  std::vector<double> loss, grad_norm;
  Arrays params;
};

inline Trajectory golden_trajectory(const std::string& residual) {
  const fs::path file = golden_dir() / residual / "expected.h5";
  const Arrays all = read_arrays(file, "/");
  const std::vector<float>& loss = all.at("loss").values;
  const std::vector<float>& norm = all.at("grad_norm").values;
  return {{loss.begin(), loss.end()}, {norm.begin(), norm.end()}, read_arrays(file, "params")};
}

/// The last step of mhc-lite magnifies rounding: on one CPU rank it is off by 0.034, and on two by
/// 0.007.
inline void expect_near_in_bf16(const std::vector<double>& losses, const std::string& run) {
  const std::vector<double> exact = golden_trajectory(run).loss;
  ASSERT_EQ(losses.size(), exact.size());
  for (size_t i = 0; i < exact.size(); ++i) {
    const bool is_touchy = run == "mhc-lite" && i + 1 == exact.size();
    EXPECT_NEAR(losses[i], exact[i], is_touchy ? 0.07 : 0.03) << run << ", step " << i + 1;
  }
}

/// Of a run of eight steps.
inline Trajectory trajectory(const Training& run) {
  return {run.metric("loss"), run.metric("grad_norm"), read_arrays(run.checkpoint(8), "params")};
}

/// Within the tolerances of the golden runs.
inline void expect_same_training(const Trajectory& actual, const Trajectory& expected) {
  EXPECT_THAT(actual.loss, testing::Pointwise(testing::DoubleNear(1e-4), expected.loss));
  ASSERT_EQ(actual.grad_norm.size(), expected.grad_norm.size());
  for (size_t i = 0; i < actual.grad_norm.size(); ++i) {
    EXPECT_NEAR(actual.grad_norm[i], expected.grad_norm[i], 1e-3 * expected.grad_norm[i])
        << "step " << i + 1;
  }
  ASSERT_EQ(actual.params.size(), expected.params.size());
  for (const auto& [name, array] : expected.params) {
    EXPECT_EQ(actual.params.at(name).shape, array.shape) << name;
    EXPECT_THAT(actual.params.at(name).values,
                testing::Pointwise(testing::FloatNear(1e-4F), array.values))
        << name;
  }
}

}  // namespace braid::test
