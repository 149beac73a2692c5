#include "braid/train/replica.h"

#include "braid/kernels/threads.h"
#include "braid/train/datasets.h"
#include "support/configs.h"
#include "support/golden.h"
#include "support/matrix.h"
#include "support/thread_job.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

class GoldenReplica : public testing::TestWithParam<std::string> {};

TEST_P(GoldenReplica, MatchesPyTorchOnEveryTarget) {
  on_every_target([&] {
    const train::Config config = config_in(golden_config(GetParam()), {}, kernels::thread_count());
    ThreadJob job{read_arrays(config.train.init, "/")};
    expect_same_training(job.train({config, 1}, 8).trajectory(), golden_trajectory(GetParam()));
  });
}

INSTANTIATE_TEST_SUITE_P(All, GoldenReplica, testing::ValuesIn(kGoldenRuns));

const std::vector<std::string> kOneLayer{"model.layers=1",      "model.hidden=16",
                                         "data.seq_len=8",      "train.global_batch=7",
                                         "train.micro_batch=2", "data.valid=synthetic"};

TEST(Replica, ThePoolAllocatesNothingAfterTheFirstStep) {
  const train::Blueprint blueprint(synthetic_config(kOneLayer), 1);
  on_thread_ranks(1, [&](comm::Communicator& communicator) {
    const train::Datasets data = open_datasets(blueprint.config());
    Device device;
    train::Replica replica(blueprint, device, {blueprint.mesh(), communicator});
    const int64_t allocations = replica.pool().allocation_count();
    EXPECT_GT(allocations, 0);
    replica.initialize();
    for (int64_t step = 1; step <= 4; ++step) {
      EXPECT_NEAR(replica.train(data.train, step, 7 * step).loss, std::log(256), 0.1);
      EXPECT_NEAR(replica.evaluate(data.valid.value()).value().loss, std::log(256), 0.1);
      EXPECT_EQ(replica.pool().allocation_count(), allocations);
    }
  });
}

TEST(Replica, ValidationIsTheLossThatTrainingWouldSee) {
  const fs::path file = golden_config("mhc");
  const train::Config config =
      config_in(file, {"data.valid=" + (file.parent_path() / "tokens.bin").string(), "optim.lr=0",
                       "optim.min_lr=0", "train.global_batch=3", "train.eval_tokens=40"});
  for (const int ranks : {1, 5}) {
    ThreadJob job;
    job.train({config, ranks}, 1);
    EXPECT_EQ(job.valid_loss, job.loss);
  }
}

}  // namespace
}  // namespace braid::test
