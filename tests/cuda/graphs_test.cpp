// Micro-batches that are replayed as CUDA graphs.

#include "braid/telemetry/time_spent.h"
#include "braid/train/datasets.h"
#include "braid/train/single_rank_engine.h"
#include "cuda/gpu.h"
#include "support/configs.h"
#include "support/thread_job.h"

namespace braid::test {
namespace {

Config graphed_config(Words flags) {
  flags.insert(flags.begin(),
               {"train.device=cuda-emulated", "model.layers=2", "model.hidden=16", "model.heads=2",
                "model.ffn=16", "model.vocab=16", "model.dtype=bf16", "data.seq_len=8",
                "train.global_batch=6", "train.micro_batch=1", "mhc.sinkhorn_iters=2"});
  return synthetic_config(flags);
}

struct GraphedLayout {
  int ranks;
  Words flags;
};

class GpuGraphs : public testing::TestWithParam<GraphedLayout> {};

TEST_P(GpuGraphs, ChangeNoBit) {
  const auto train = [](const std::string& graphs) {
    Words flags = GetParam().flags;
    flags.insert(flags.end(), {"train.graphs=" + graphs, "memory.poison=true",
                               "data.valid=synthetic", "train.eval_tokens=24"});
    emulator::take_counts();
    const ThreadJob job = ThreadJob().train({graphed_config(flags), GetParam().ranks}, 4);
    EXPECT_EQ(emulator::take_counts().graphs > 0, graphs == "true");
    return job;
  };
  expect_same_bits(train("true"), train("false"));
}

INSTANTIATE_TEST_SUITE_P(
    Layouts, GpuGraphs,
    testing::Values(
        GraphedLayout{1, {"train.micro_batch=4", "data.document_mask=true", "data.eos=3"}},
        GraphedLayout{2, {"parallel.zero=3", "memory.recompute=mhc", "comm.bucket_size=2000"}},
        GraphedLayout{3, {"parallel.pipeline=3", "parallel.schedule=zero-bubble"}},
        GraphedLayout{2,
                      {"parallel.pipeline=2", "parallel.schedule=interleaved", "optim.name=muon"}},
        GraphedLayout{4, {"parallel.tensor=2", "parallel.context=2", "comm.backend=host"}},
        GraphedLayout{2,
                      {"parallel.expert=2", "moe.experts=4", "moe.top_k=2", "moe.capacity=1",
                       "moe.balance_loss=0.01"}}));

// A staged collective's thread frees its buffer when that must grow.
TEST(GpuCapture, HoldsBackAnotherThreadThatFreesMemory) {
  const std::unique_ptr<backend::Backend> gpu = backend::open(backend::DeviceKind::CudaEmulated);
  Device& device = gpu->device();
  const Address pinned = device.allocate_pinned(8).value();
  std::future<void> freed;
  gpu->make_compute_stream(1)->capture([&] {
    freed = std::async(std::launch::async, [&] { device.free_pinned(pinned, 8); });
    EXPECT_EQ(freed.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  });
  freed.get();
}

struct GraphedEngine {
  explicit GraphedEngine(const Words& flags) : config(graphed_config(flags)) {}

  telemetry::StepResult take(int64_t steps, const train::Steering& steering = {}) {
    telemetry::StepResult result;
    for (int64_t i = 0; i < steps; ++i) {
      emulator::take_counts();
      result = single.engine.train(data.train, ++step, 0, steering);
    }
    counts = emulator::take_counts();
    return result;
  }

  Config config;
  train::Datasets data = train::open_datasets(config);
  std::unique_ptr<backend::Backend> gpu = backend::open(config.train.device);
  train::SingleRankEngine single{config, *gpu};
  int64_t step = 0;
  emulator::Counts counts;
};

TEST(GpuGraphedStep, ItsLaunchesDoNotGrowWithTheLayersNorItsGraphsWithTheBatch) {
  const auto for_each_micro_batch = [](const std::string& layers, const std::string& graphs) {
    std::vector<int64_t> launches;
    for (const char* batch : {"train.global_batch=3", "train.global_batch=4"}) {
      GraphedEngine engine({"model.layers=" + layers, "train.graphs=" + graphs, batch});
      engine.take(4);
      EXPECT_EQ(engine.counts.graphs, 0);
      launches.push_back(engine.counts.launches);
    }
    return launches[1] - launches[0];
  };
  const int64_t launches = for_each_micro_batch("1", "true");
  EXPECT_EQ(for_each_micro_batch("3", "true"), launches);
  EXPECT_GT(for_each_micro_batch("3", "false"), 8 * launches);

  const auto graphs = [](const char* batch) {
    const Config config = graphed_config({batch});
    emulator::take_counts();
    ThreadJob().train({config, 1}, 2);
    return emulator::take_counts().graphs;
  };
  EXPECT_EQ(graphs("train.global_batch=3"), graphs("train.global_batch=7"));
}

TEST(GpuGraphedStep, HasATimeForEachOpAndATracedOneHasNoGraphs) {
  GraphedEngine engine({});
  const telemetry::StepResult single = engine.take(3);
  const int64_t launches = engine.counts.launches;
  const telemetry::StepResult replayed = engine.take(1);
  EXPECT_LT(engine.counts.launches, launches / 4);
  ASSERT_EQ(replayed.spans.size(), single.spans.size());
  for (size_t i = 0; i < single.spans.size(); ++i) {
    EXPECT_EQ(replayed.spans[i].node, single.spans[i].node);
    EXPECT_GE(replayed.spans[i].begin, i == 0 ? 0 : replayed.spans[i - 1].end - 1e-6);
  }
  for (const double seconds : telemetry::time_by_kind(replayed.spans).seconds)
    EXPECT_GT(seconds, 0);
  engine.take(1, {.is_traced = true});
  EXPECT_EQ(engine.counts.launches, launches);
}

}  // namespace
}  // namespace braid::test
