#include "braid/telemetry/spike_detector.h"

#include <cmath>

#include "support/checks.h"

namespace braid::test {
namespace {

/// Feeds a detector as the trainer and the engine do, with a checkpoint every 10 steps.
struct WatchedRun {
  telemetry::SpikeDetector detector;
  int64_t step = 0;
  std::vector<int64_t> spikes, skips;

  /// Takes `count` steps, whose values jitter by a hundredth.
  void take(int64_t count, double loss, double norm = 1, int64_t counted = 1) {
    for (const int64_t last = step + count; step < last;) {
      const double factor = 1 + 0.01 * std::sin(static_cast<double>(++step * 2));
      telemetry::StepResult result{
          .loss = loss * factor, .grad_norm = norm * factor, .counted_tokens = counted};
      const double most = detector.most_norm();
      result.is_skipped = std::isfinite(most) && !(result.grad_norm <= most);
      if (result.is_skipped) skips.push_back(step);
      if (detector.observe(step, result, (step - 1) / 10 * 10)) spikes.push_back(step);
    }
  }
};

TEST(SpikeDetector, FindsASpikeInTheLossOrInTheNorm) {
  WatchedRun run{{0, 3}};
  run.take(100, 2.5);
  run.take(3, 11);
  run.take(20, 2.5);
  run.take(1, 2.5, 30);
  run.take(1, 0.1, 0.01);
  EXPECT_THAT(run.spikes, ElementsAre(101, 102, 103, 124));
  EXPECT_THAT(run.skips, testing::IsEmpty());
  EXPECT_THAT(run.detector.kept_steps(), ElementsAre(90, 100, 120));
}

TEST(SpikeDetector, PutsUpWithAFallingOrNoisyLoss) {
  WatchedRun run{{0, 3}};
  Draws draws(1);
  for (int i = 1; i <= 2000; ++i) {
    run.take(1, 2 + 9 / std::sqrt(i) + static_cast<double>(draws.between(0, 200)) / 100,
             static_cast<double>(draws.between(1, 12)));
  }
  EXPECT_THAT(run.spikes, testing::IsEmpty());
}

TEST(SpikeDetector, StepsWithoutTargetsDoNotLowerTheMedians) {
  WatchedRun run{{3, 3}};
  run.take(20, 2.5);
  run.take(100, 0, 0, 0);
  run.take(20, 2.5);
  EXPECT_THAT(run.spikes, testing::IsEmpty());
}

TEST(SpikeDetector, ANormThatHasRisenForGoodIsSkippedOnlyForAWhile) {
  WatchedRun run{{3, 3}};
  run.take(100, 2.5);
  run.take(200, 2.5, 10);
  EXPECT_EQ(run.skips.size(), 32);
  EXPECT_EQ(run.skips.back(), 132);
  EXPECT_EQ(run.detector.history().skipped_updates, 32);
}

TEST(SpikeDetector, SkipsWhatIsNotFiniteFromTheFirstStepUntilThatIsInVain) {
  WatchedRun run{{3, 3}};
  run.take(1, 2.5, INFINITY);
  run.take(1, 2.5);
  run.take(32, NAN, NAN);
  EXPECT_EQ(run.skips.size(), 33);
  EXPECT_FALSE(run.detector.is_stuck());
  run.take(1, NAN, NAN);
  EXPECT_TRUE(run.detector.is_stuck());
}

TEST(SpikeDetector, KeepsFewCheckpointsAndAmongThemTheLastGoodOne) {
  WatchedRun run{{0, 2}};
  for (const double level : {3.0, 2.0, 7.0, 6.0, 5.0}) {
    run.take(99, level);
    run.take(1, 20);
  }
  EXPECT_THAT(run.detector.kept_steps(), ElementsAre(190, 490));
  EXPECT_THAT(telemetry::SpikeDetector(0, 0, run.detector.history()).kept_steps(),
              testing::IsEmpty());
}

TEST(SpikeDetector, GoesOnFromItsSavedHistoryBitForBit) {
  WatchedRun whole{{3, 3}};
  whole.take(100, 2.5);
  whole.take(2, 9, 10);
  const auto saved = [](const WatchedRun& run) {
    return to_text(checkpoint::History{.spikes = run.detector.history()});
  };
  WatchedRun resumed{{3, 3, checkpoint::parse_history(saved(whole)).spikes}, whole.step};
  EXPECT_EQ(resumed.detector.most_norm(), whole.detector.most_norm());
  for (WatchedRun* run : {&whole, &resumed}) {
    run->take(2, 9, 10);
    run->take(10, 2.5);
  }
  EXPECT_THAT(resumed.skips, ElementsAre(103, 104));
  EXPECT_EQ(saved(resumed), saved(whole));
}

}  // namespace
}  // namespace braid::test
