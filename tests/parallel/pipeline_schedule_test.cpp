#include "braid/parallel/pipeline_schedule.h"

#include "support/checks.h"

namespace braid::test {
namespace {

using graph::Segment;
using parallel::Action;
using parallel::Actions;
using parallel::Schedule;

/// All stages' schedules. A stage's forward pass takes 1, and each half of its backward pass 1.
struct WholePipeline {
  WholePipeline(const parallel::Options& given, int64_t micro_batches) : options(given) {
    const parallel::PipelineSchedule schedule(options, micro_batches);
    for (int stage = 0; stage < options.pipeline; ++stage) {
      const parallel::StageSchedule own = schedule.of_stage(stage);
      stages.push_back(own.actions);
      counts.push_back(own.counts);
    }
  }

  std::optional<double> time(double transfer = 0) const {
    std::vector<std::vector<double>> seconds(stages.size());
    for (int stage = 0; stage < options.pipeline; ++stage) {
      for (const Action& action : stages[stage]) {
        const bool is_double =
            action.segment == Segment::Backward && !defers_weight_gradients(options, stage);
        seconds[stage].push_back(is_transfer(action.segment)
                                     ? transfer
                                     : (is_double ? 2.0 : 1.0) / options.stage_chunks());
      }
    }
    return parallel::simulate(stages, seconds);
  }

  int64_t most_slots() const { return std::ranges::max(counts)[graph::kSlot]; }

  parallel::Options options;
  std::vector<Actions> stages;
  std::vector<graph::Places> counts;
};

void for_drawn_pipelines(const std::function<void(WholePipeline, int64_t micro_batches)>& check) {
  Draws draws(4);
  for (int trial = 0; trial < 600 && !testing::Test::HasFailure(); ++trial) {
    const parallel::Options options{.pipeline = draws.between(1, 7),
                                    .schedule = static_cast<Schedule>(trial % 3),
                                    .chunks = draws.between(1, 4),
                                    .slack = draws.between(0, 1) * draws.between(1, 3)};
    const int64_t micro_batches = draws.between(1, 25);
    SCOPED_TRACE(fmt::format("{} on {} x {}, slack {}, {} micro-batches", name_of(options.schedule),
                             options.pipeline, options.chunks, options.slack, micro_batches));
    check({options, micro_batches}, micro_batches);
  }
}

TEST(PipelineSchedule, NeverDeadlocksWhateverATransferTakes) {
  for_drawn_pipelines([](WholePipeline pipeline, int64_t micro_batches) {
    for (const double transfer : {0.0, 0.4, 7.0})
      EXPECT_GE(pipeline.time(transfer), 2.999 * static_cast<double>(micro_batches));
    for (Actions& actions : pipeline.stages)
      actions = forward_only(actions, ceil_div(micro_batches, 2));
    EXPECT_NE(pipeline.time(0.4), std::nullopt);
  });
}

TEST(PipelineSchedule, EveryPassFindsItsOwnPlaces) {
  for_drawn_pipelines([](const WholePipeline& pipeline, int64_t micro_batches) {
    for (int stage = 0; stage < pipeline.options.pipeline; ++stage) {
      std::map<std::pair<graph::Ring, int64_t>, std::pair<int64_t, int>> holders;
      std::map<std::pair<Segment, int>, int64_t> done;
      for (const auto& [segment, micro_batch, chunk, places] : pipeline.stages[stage]) {
        EXPECT_EQ((done[{segment, chunk}]++), micro_batch);
        for (const auto& [ring, filler] : {std::pair(graph::kSlot, Segment::Forward),
                                           {graph::kInbox, Segment::Receive},
                                           {graph::kOutbox, Segment::Backward}}) {
          if (!touches(segment, ring) || (ring != graph::kSlot && stage == 0 && chunk == 0))
            continue;
          EXPECT_LT(places[ring], pipeline.counts[stage][ring]);
          if (segment == filler) holders[{ring, places[ring]}] = {micro_batch, chunk};
          EXPECT_EQ(holders.at({ring, places[ring]}), std::pair(micro_batch, chunk));
        }
      }
      EXPECT_THAT(done, testing::Each(testing::Pair(testing::_, micro_batches)));
    }
  });
}

// Each stage takes one action at a time, and a transfer needs both its ends at once.
TEST(PipelineSchedule, TransfersFormOneSequenceAsNcclNeeds) {
  for_drawn_pipelines([](WholePipeline pipeline, int64_t) {
    std::vector<Actions>& left = pipeline.stages;
    for (Actions& actions : left) {
      std::erase_if(actions, [](const Action& action) { return !is_transfer(action.segment); });
      std::ranges::reverse(actions);
    }
    for (size_t stage = 0, idle = 0; idle < left.size();
         stage = (stage + 1) % left.size(), ++idle) {
      Actions &earlier = left[stage], &later = left[(stage + 1) % left.size()];
      if (earlier.empty() || later.empty()) continue;
      const std::pair ends(earlier.back().segment, later.back().segment);
      if (ends != std::pair(Segment::Send, Segment::Receive) &&
          ends != std::pair(Segment::ReceiveGradient, Segment::SendGradient))
        continue;
      earlier.pop_back();
      later.pop_back();
      idle = -1;
    }
    EXPECT_THAT(left, testing::Each(testing::IsEmpty()));
  });
}

TEST(PipelineSchedule, EachHasTheBubbleOfItsPaper) {
  for (const int64_t stages : {2, 3, 5, 16}) {
    for (const int64_t micro_batches : {2 * stages, 4 * stages}) {
      SCOPED_TRACE(fmt::format("{} stages, {} micro-batches", stages, micro_batches));
      const auto bubble = [&](const WholePipeline& pipeline) {
        return pipeline.time().value() - 3.0 * static_cast<double>(micro_batches);
      };
      const WholePipeline plain({.pipeline = stages}, micro_batches);
      const WholePipeline zero({.pipeline = stages, .schedule = Schedule::ZeroBubble},
                               micro_batches);
      EXPECT_EQ(bubble(plain), 3 * (stages - 1));
      EXPECT_EQ(bubble(zero), bubble(plain) / 3);
      EXPECT_EQ(bubble({{.pipeline = stages, .schedule = Schedule::Interleaved, .chunks = 4},
                        micro_batches}),
                bubble(plain) / 4);
      EXPECT_EQ(plain.most_slots(), stages);
      EXPECT_EQ(zero.most_slots(), stages);
    }
  }
}

// A transfer takes a quarter of a stage's time for a micro-batch.
TEST(PipelineSchedule, SlackHidesSlowTransfersButForFillingAndDraining) {
  for (const int64_t stages : {2, 4, 9}) {
    const auto time_of_a_micro_batch = [&](int64_t slack) {
      const parallel::Options options{.pipeline = stages, .slack = slack};
      const double further = WholePipeline(options, 12 * stages).time(1).value() -
                             WholePipeline(options, 8 * stages).time(1).value();
      return further / static_cast<double>(4 * stages);
    };
    EXPECT_DOUBLE_EQ(time_of_a_micro_batch(1), 3) << stages;
    EXPECT_GE(time_of_a_micro_batch(0), 4) << stages;
  }
}

TEST(PipelineSchedule, ADeadlockALoneTransferOrAMixUpIsFound) {
  WholePipeline pipeline({.pipeline = 2}, 1);
  std::swap(pipeline.stages[0][1], pipeline.stages[0][2]);  // It awaits a gradient before it sends.
  EXPECT_EQ(pipeline.time(), std::nullopt);
  pipeline = {{.pipeline = 2}, 2};
  pipeline.stages[1].pop_back();
  EXPECT_EQ(pipeline.time(), std::nullopt);
  pipeline = {{.pipeline = 2}, 2};
  pipeline.stages[1].front().micro_batch = 1;
  EXPECT_EQ(pipeline.time(), std::nullopt);
}

}  // namespace
}  // namespace braid::test
