#include <set>

#include "braid/compiler/fit.h"
#include "braid/tools/plan/dry_run.h"
#include "support/checks.h"
#include "support/configs.h"
#include "support/golden.h"

namespace braid::test {
namespace {

using compiler::build_step_program;
using graph::Segment;
using graph::Storage;
using passes::Recompute;

int64_t bytes_in(const compiler::StepProgram& step, const std::set<Storage>& kinds) {
  int64_t bytes = 0;
  for (const executor::Allocation& block : step.program.allocations)
    bytes += kinds.contains(block.storage) ? block.bytes : 0;
  return bytes;
}

TEST(Zero, EachLevelSharesOutMore) {
  const auto part = [](int zero, int replicate, Storage kind) {
    const Config config = synthetic_config(
        {fmt::format("parallel.zero={}", zero), fmt::format("parallel.replicate={}", replicate)});
    return static_cast<double>(bytes_in(build_step_program({config, 4}, 0), {kind})) /
           static_cast<double>(bytes_in(build_step_program({synthetic_config(), 1}, 0), {kind}));
  };
  for (int zero = 0; zero <= 3; ++zero) {
    EXPECT_NEAR(part(zero, 1, Storage::OptimizerState), zero >= 1 ? 0.25 : 1, 0.01);
    EXPECT_NEAR(part(zero, 1, Storage::Accumulator), zero >= 2 ? 0.25 : 1, 0.01);
    EXPECT_NEAR(part(zero, 1, Storage::Parameter), zero >= 3 ? 0.25 : 1, 0.01);
  }
  EXPECT_NEAR(part(3, 2, Storage::Parameter), 0.5, 0.01);
}

TEST(Zero, GathersTwoLayersAtMostAndOneAhead) {
  for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
    const compiler::StepProgram step =
        build_step_program({synthetic_config({"parallel.zero=3", "model.layers=8"}), 4}, 0, mode);
    std::map<int64_t, std::set<std::string>> layers;  // By instruction.
    for (const executor::LiveRange& range : step.program.live_ranges) {
      const std::string& name = range.names.front();
      if (!name.starts_with("gathered/layers.")) continue;
      for (int64_t time = range.lifetime.begin; time < range.lifetime.end; ++time)
        layers[time].insert(name.substr(0, std::size("gathered/layers.0")));
    }
    size_t most = 0;
    for (const auto& entry : layers) most = std::max(most, entry.second.size());
    EXPECT_EQ(most, 2) << name_of(mode);
  }
}

TEST(Loss, TrainingComputesTheLogitsOnceUnlessTheGradientNeedsTheLogsumexp) {
  const auto logit_ops = [](const char* flag, int ranks, bool is_training) {
    const compiler::ParallelPlan plan(synthetic_config({flag}), ranks);
    const compiler::StepProgram step =
        compiler::sketch_step_program(plan, ranks - 1, Recompute::None);
    std::vector<std::string> names;
    for (const executor::Task& task : is_training
                                          ? plan.step_tasks(ranks - 1)
                                          : std::vector<executor::Task>{{Segment::Forward}}) {
      for (const executor::Instruction& instruction : step.program.segment(task.segment)) {
        const std::string_view name = instruction.node.op->name();
        if (name.starts_with("logit") && instruction.runs_in(task) && task.arguments.is_last)
          names.emplace_back(name);
      }
    }
    return names;
  };
  for (const char* flag : {"parallel.zero=3", "parallel.pipeline=2", "parallel.context=2",
                           "train.reproducible=true"}) {
    EXPECT_THAT(logit_ops(flag, 2, true), testing::ElementsAre("logit_statistics_both")) << flag;
    EXPECT_THAT(logit_ops(flag, 2, false), testing::ElementsAre("logit_statistics")) << flag;
  }
  for (const char* flag : {"parallel.tensor=2", "optim.z_loss=1e-4"}) {
    EXPECT_THAT(logit_ops(flag, 2, true),
                testing::ElementsAre("logit_statistics", "logit_statistics_backward"))
        << flag;
  }
}

TEST(Gradients, TravelWhileTheBackwardPassGoesOn) {
  for (const char* zero : {"parallel.zero=0", "parallel.zero=1", "parallel.zero=2"}) {
    const compiler::StepProgram step =
        build_step_program({synthetic_config({zero, "comm.bucket_size=500KiB"}), 2}, 0);
    const std::vector<executor::Instruction>& backward = step.program.segment(Segment::Backward);
    const auto first = std::find_if(backward.begin(), backward.end(),
                                    [](const auto& i) { return i.node.op->communicates(); });
    const auto waiter = std::find_if(backward.begin(), backward.end(),
                                     [](const auto& i) { return !i.waits_for.empty(); });
    EXPECT_LT(first - backward.begin(), std::ssize(backward) / 8) << zero;
    EXPECT_GT(waiter - first, 8) << zero;
  }
}

TEST(TensorParallelism, SendsNoMoreActivationsForMoreStreams) {
  const auto sent = [](const char* residual) {
    const compiler::StepProgram step =
        build_step_program({synthetic_config({residual, "parallel.tensor=2"}), 2}, 0);
    int64_t bytes = 0;
    for (const auto& segment : step.program.segments) {
      for (const auto& [node, workspace, waits, dead] : segment) {
        if (executor::stream_of(node) != 1 + static_cast<size_t>(parallel::GroupKind::Tensor))
          continue;
        bytes += node.op->sent_bytes(step.program.extents(node.inputs),
                                     step.program.extents(node.outputs));
      }
    }
    return bytes;
  };
  EXPECT_GT(sent("model.residual=plain"), 0);
  EXPECT_EQ(sent("model.residual=mhc"), sent("model.residual=plain"));
  EXPECT_EQ(sent("model.residual=mhc-shifted"), sent("model.residual=plain"));
}

TEST(Regathering, KeepsTheArenaNearItsShareAndStartsASublayerAhead) {
  const auto program = [](const std::string& flag, int ranks, int64_t ranks_per_node) {
    Config config = synthetic_config({flag, "model.layers=16", "model.hidden=512", "model.heads=8",
                                      "model.ffn=1408", "data.seq_len=2048", "train.global_batch=1",
                                      "train.threads=1"});
    config.ranks_per_node = ranks_per_node;
    return build_step_program({config, ranks}, 0).program;
  };
  const auto arena = [](const executor::Program& of) {
    return static_cast<double>(of.allocations[executor::Program::kArena].bytes);
  };
  const double share = arena(program("parallel.tensor=1", 1, 0)) / 8;
  for (const char* flag : {"parallel.tensor=8", "parallel.context=8"}) {
    const executor::Program near = program(flag, 8, 8);
    EXPECT_LT(arena(near), 1.3 * share) << flag;
    EXPECT_GT(arena(program(flag, 8, 4)), 1.5 * share) << flag;
    const std::vector<const graph::Node*> nodes = near.nodes(Segment::Backward);
    int regathers = 0;
    for (auto gather = nodes.begin(); gather != nodes.end(); ++gather) {
      if (!(*gather)->op->communicates() ||
          !near.values[(*gather)->outputs[0]].name.starts_with("replayed/"))
        continue;
      const auto reader = std::find_if(gather, nodes.end(), [&](const graph::Node* node) {
        return std::ranges::count(node->inputs, (*gather)->outputs[0]) > 0;
      });
      EXPECT_TRUE(std::any_of(gather, reader, [&](const graph::Node* node) {
        return !node->op->communicates() && node->scope.sublayer == (*reader)->scope.sublayer + 1;
      }));
      ++regathers;
    }
    EXPECT_EQ(regathers, 32) << flag;
  }
}

TEST(Pipeline, ZeroBubblePutsOffEveryLayersWeightGradientsInLittleMoreMemory) {
  const auto plan = [](const char* schedule) {
    return compiler::ParallelPlan(
        synthetic_config(
            {schedule, "model.layers=32", "parallel.pipeline=16", "train.global_batch=64"}),
        16);
  };
  const executor::Program program =
      build_step_program(plan("parallel.schedule=zero-bubble"), 5).program;
  const auto is_dw = [](const graph::Node* node) { return node->op->name() == "linear_dw"; };
  EXPECT_EQ(std::ranges::count_if(program.nodes(Segment::Backward), is_dw), 0);
  EXPECT_EQ(std::ranges::count_if(program.nodes(Segment::WeightGradient), is_dw), 2 * 7);
  const auto peak = [&](const char* schedule) {
    return static_cast<double>(
        peak_rank_program(plan(schedule), Recompute::None).program.peak_bytes());
  };
  EXPECT_LT(peak("parallel.schedule=zero-bubble"), 1.1 * peak("parallel.schedule=1f1b"));
}

TEST(Pipeline, AStageWithALargeHeadGetsFewerLayers) {
  EXPECT_THAT(
      compiler::ParallelPlan(synthetic_config({"parallel.pipeline=2"}), 2).first_sublayers(),
      ElementsAre(0, 4));
  EXPECT_THAT(
      compiler::ParallelPlan(synthetic_config({"parallel.pipeline=2", "model.vocab=4000"}), 2)
          .first_sublayers(),
      ElementsAre(0, testing::Gt(5)));
}

TEST(Pipeline, StagesThatCountAsAlikeNeedTheSameMemoryInASlot) {
  int compared = 0;
  for (const char* form : {"mhc", "mhc-shifted", "mhc-lite", "plain"}) {
    for (const int stages : {5, 7, 13}) {
      const compiler::ParallelPlan plan(
          synthetic_config({fmt::format("model.residual={}", form), "model.layers=6",
                            "train.micro_batch=16", fmt::format("parallel.pipeline={}", stages)}),
          stages);
      for (int stage = 0; stage < stages; ++stage) {
        const int like = plan.first_stage_like(stage);
        if (like == stage) continue;
        EXPECT_EQ(build_step_program(plan, stage).program.peak_bytes(),
                  build_step_program(plan, like).program.peak_bytes())
            << form << ", stage " << stage << " of " << stages;
        ++compared;
      }
    }
  }
  EXPECT_GT(compared, 20);
}

TEST(Pipeline, AStageKeepsNoMoreMicroBatchesThanStagesFollow) {
  const auto arena = [](const char* batch, int rank) {
    const Config config = synthetic_config({"parallel.pipeline=4", "train.micro_batch=1", batch});
    return build_step_program({config, 4}, rank)
        .program.allocations[executor::Program::kArena]
        .bytes;
  };
  EXPECT_EQ(arena("train.global_batch=64", 0), arena("train.global_batch=4", 0));
  EXPECT_LT(arena("train.global_batch=2", 0), 0.6 * arena("train.global_batch=4", 0));
}

TEST(StepProgram, TheQuickBoundIsBelowThePeak) {
  const compiler::ParallelPlan plan(config_in(source_dir() / "configs/hyper-mega-mhc.ini"), 16);
  for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
    for (const int rank : plan.peak_rank_candidates()) {
      EXPECT_LE(least_peak_bytes(sketch_step_program(plan, rank, mode).program),
                build_step_program(plan, rank, mode).program.peak_bytes());
    }
  }
}

}  // namespace
}  // namespace braid::test
