#include "braid/optim/lr_schedule.h"

#include "support/checks.h"

namespace braid::test {
namespace {

using optim::ScheduleKind;

std::vector<double> rates(const optim::LrSchedule& schedule, int64_t steps, int64_t origin = 0) {
  std::vector<double> all;
  for (int64_t step = origin + 1; step <= steps; ++step)
    all.push_back(learning_rate(schedule, step, steps, origin));
  return all;
}

TEST(LrSchedule, HasThreeShapes) {
  using Rates = std::vector<double>;
  EXPECT_TRUE(is_close(rates({ScheduleKind::Cosine, 10, 2, 2}, 5), Rates{5, 10, 8, 4, 2}, 1e-12));
  EXPECT_EQ(rates({ScheduleKind::Constant, 10, 2, 2, 2}, 4), (Rates{5, 10, 10, 10}));
  EXPECT_EQ(rates({ScheduleKind::Wsd, 10, 2, 2, 2}, 6), (Rates{5, 10, 10, 10, 6, 2}));
}

TEST(LrSchedule, StepsOnceAShareOfTheRunIsDone) {
  const optim::LrSchedule schedule{ScheduleKind::Step, 8, 7, 2, 0, {{0.7, 0.5}, {0.9, 0.125}}};
  EXPECT_THAT(rates(schedule, 10), ElementsAre(4, 8, 8, 8, 8, 8, 8, 4, 4, 1));
  // 0.07 * 100 is a hair more than 7.
  const std::vector<double> early = rates({ScheduleKind::Step, 8, 0, 0, 0, {{0.07, 0.5}}}, 100);
  EXPECT_EQ(std::ranges::count(early, 8), 7);
}

TEST(LrSchedule, StartsAgainAtItsOrigin) {
  for (const ScheduleKind kind : {ScheduleKind::Cosine, ScheduleKind::Wsd, ScheduleKind::Step}) {
    const optim::LrSchedule schedule{kind, 10, 2, 2, 3, {{0.5, 0.1}}};
    EXPECT_EQ(rates(schedule, 108, 100), rates(schedule, 8));
  }
}

TEST(LrSchedule, SurvivesPhasesThatAreEmptyOrTooLong) {
  EXPECT_THAT(rates({ScheduleKind::Cosine, 8, 2, 4}, 2), ElementsAre(2, 4));
  EXPECT_THAT(rates({ScheduleKind::Cosine, 8, 2, 0}, 1), ElementsAre(2));
  EXPECT_THAT(rates({ScheduleKind::Wsd, 8, 2, 0, 0}, 2), ElementsAre(8, 8));
  EXPECT_THAT(rates({ScheduleKind::Wsd, 8, 2, 1, 99}, 3), ElementsAre(8, 5, 2));
}

}  // namespace
}  // namespace braid::test
