#include "braid/tools/report/frontier.h"

#include "braid/base/random.h"
#include "support/checks.h"

namespace braid::test {
namespace {

using report::Budget;
using report::Estimate;

/// Chinchilla's law, L = E + A / N^alpha + B / D^beta, with 6 N D FLOPs.
struct KnownLaw {
  static constexpr double kA = 406, kB = 411, kAlpha = 0.34, kBeta = 0.28;
  static constexpr double kSizeExponent = kBeta / (kAlpha + kBeta);
  static constexpr double kLossExponent = -kAlpha * kSizeExponent;  ///< Without a floor.

  double floor = 0;
  double speed_up = 1;  ///< A FLOP does the work of so many.

  double best_size(double flops) const {
    return std::pow(kAlpha * kA / (kBeta * kB), 1 / (kAlpha + kBeta)) *
           std::pow(speed_up * flops / 6, kSizeExponent);
  }

  /// The sizes are powers of two, so they lie unevenly around the optimum. A seed has one error in
  /// all its runs, and each run has another.
  std::vector<Budget> runs(int seeds, double noise, uint64_t key) const {
    std::vector<Budget> budgets;
    int64_t draw = 0;
    for (const double flops : {1e17, 1e18, 1e19, 1e20}) {
      Budget& budget = budgets.emplace_back(Budget{flops});
      for (int power = 22; power <= 33; ++power) {
        const double size = budget.sizes.emplace_back(std::ldexp(1, power));
        const double loss =
            floor + kA / std::pow(size, kAlpha) + kB / std::pow(speed_up * flops / 6 / size, kBeta);
        std::vector<double>& losses = budget.losses.emplace_back(seeds);
        for (int seed = 0; seed < seeds; ++seed) {
          const double of_run = normal(hash(key, std::to_string(speed_up)), draw++);
          losses[seed] = loss + noise * (normal(key, seed) + of_run);
        }
      }
    }
    return budgets;
  }
};

TEST(Frontier, RecoversAKnownLaw) {
  for (const double floor : {0.0, 1.69}) {
    const KnownLaw law{floor};
    const std::vector<Budget> budgets = law.runs(1, 0, 0);
    for (const Budget& budget : budgets) {
      const double size = std::exp(report::find_minimum(budget).value().log_size.mean);
      EXPECT_NEAR(size / law.best_size(budget.flops), 1, 0.03);
    }
    const report::Frontier frontier = report::fit_frontier(budgets).value();
    EXPECT_NEAR(frontier.size_exponent.mean, KnownLaw::kSizeExponent, 0.005);
    EXPECT_FALSE(frontier.size_exponent.half_width);
    if (floor == 0) {
      EXPECT_NEAR(frontier.loss_exponent.mean, KnownLaw::kLossExponent, 1e-4);
    }
    const Estimate ratio =
        report::log_compute_ratio(budgets, KnownLaw{floor, 1.3}.runs(1, 0, 0)).value();
    EXPECT_NEAR(std::exp(ratio.mean), 1.3, 0.01);
  }
}

TEST(Frontier, IntervalsCoverTheTruthAsOftenAsTheyClaim) {
  constexpr int kStudies = 1000;
  for (const int seeds : {3, 5}) {
    for (const double floor : {0.0, 1.69}) {
      std::map<std::string, int> hits;
      const auto count = [&](const char* name, const Estimate& estimate, double truth) {
        hits[name] += estimate.low() <= truth && truth <= estimate.high() ? 1 : 0;
      };
      for (uint64_t study = 0; study < kStudies; ++study) {
        const KnownLaw law{floor};
        const std::vector<Budget> base = law.runs(seeds, 0.01, study);
        const std::vector<Budget> other = KnownLaw{floor, 1.3}.runs(seeds, 0.01, study);
        const report::Frontier frontier = report::fit_frontier(base).value();
        count("optimum", report::find_minimum(base[1]).value().log_size,
              std::log(law.best_size(1e18)));
        count("size exponent", frontier.size_exponent, KnownLaw::kSizeExponent);
        if (floor == 0) count("loss exponent", frontier.loss_exponent, KnownLaw::kLossExponent);
        count("saving", report::log_compute_ratio(base, other).value(), std::log(1.3));
        const std::vector<double>&ours = other[0].losses[3], &theirs = base[0].losses[3];
        std::vector<double> gaps(seeds);
        std::ranges::transform(ours, theirs, gaps.begin(), std::minus());
        count(
            "difference", report::estimate_mean(gaps),
            KnownLaw{floor, 1.3}.runs(1, 0, 0)[0].losses[3][0] - law.runs(1, 0, 0)[0].losses[3][0]);
      }
      for (const auto& [name, covered] : hits) {
        RecordProperty(fmt::format("{}, {} seeds, floor {}", name, seeds, floor), covered);
        EXPECT_NEAR(covered, 0.95 * kStudies, 0.03 * kStudies) << name << ", " << seeds << " seeds";
      }
    }
  }
}

TEST(Frontier, NeedsMinimaWithinTheSizes) {
  const Budget rising{1, {1, 2, 4}, {{1}, {2}, {3}}}, two{2, {1, 2}, {{2}, {1}}};
  const Budget valley{4, {1, 2, 4}, {{2}, {1}, {2}}}, higher{8, {1, 2, 4}, {{3}, {2}, {3}}};
  EXPECT_FALSE(report::find_minimum(rising));
  EXPECT_FALSE(report::find_minimum(two));
  EXPECT_NEAR(report::find_minimum(valley).value().log_size.mean, std::log(2), 1e-12);
  EXPECT_FALSE(report::fit_frontier({rising, two, valley}));
  EXPECT_NEAR(report::fit_frontier({valley, higher}).value().loss.exponent, 1, 1e-12);
  EXPECT_FALSE(report::log_compute_ratio({valley, higher}, {valley, higher}));
}

}  // namespace
}  // namespace braid::test
