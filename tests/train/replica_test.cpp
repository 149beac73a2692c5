#include "braid/train/replica.h"

#include "braid/kernels/threads.h"
#include "braid/train/datasets.h"
#include "support/configs.h"
#include "support/golden.h"
#include "support/matrix.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

class GoldenReplica : public testing::TestWithParam<std::string> {};

TEST_P(GoldenReplica, MatchesPyTorchOnEveryTarget) {
  const fs::path file = golden_config(GetParam());
  on_every_target([&] {
    const train::Config config =
        train::resolve(train::read_settings(file), {}, {file, kernels::thread_count()});
    const train::Datasets data = open_datasets(config);
    const Arrays initial = read_arrays(config.train.init, "/");
    on_thread_ranks(1, [&](comm::Communicator& communicator) {
      Device device;
      train::Replica replica(config, device, communicator);
      for (const auto& shard : replica.weights())
        device.upload(initial.at(shard.path).values, shard.address);
      Trajectory actual;
      for (int64_t step = 1; step <= config.train.steps; ++step) {
        const train::StepResult result = replica.train(data.train, step);
        actual.loss.push_back(result.loss);
        actual.grad_norm.push_back(result.grad_norm);
      }
      for (const auto& shard : replica.weights()) {
        actual.params[fs::path(shard.path).filename()] = {
            sizes_of(shard.shape), device.download<float>(shard.address, size_of(shard.shape))};
      }
      expect_same_training(actual, golden_trajectory(GetParam()));
    });
  });
}

INSTANTIATE_TEST_SUITE_P(All, GoldenReplica, testing::Values("mhc", "mhc-shifted", "hc", "plain"));

const std::vector<std::string> kSmall{"model.layers=1",      "model.hidden=16",
                                      "data.seq_len=8",      "train.global_batch=7",
                                      "train.micro_batch=2", "data.valid=synthetic"};

TEST(Replica, ThePoolAllocatesNothingAfterTheFirstStep) {
  const train::Config config = synthetic_config(kSmall);
  on_thread_ranks(3, [&](comm::Communicator& communicator) {
    const train::Datasets data = open_datasets(config);
    Device device;
    train::Replica replica(config, device, communicator);
    const int64_t allocations = replica.pool().allocation_count();
    const int64_t bytes = replica.pool().peak().allocated;
    EXPECT_GT(allocations, 0);
    replica.initialize();
    replica.publish();
    for (int64_t step = 1; step <= 4; ++step) {
      EXPECT_NEAR(replica.train(data.train, step).loss, std::log(256), 0.1);
      EXPECT_NEAR(replica.evaluate(data.valid.value()), std::log(256), 0.1);
      EXPECT_EQ(replica.pool().allocation_count(), allocations);
      EXPECT_EQ(replica.pool().peak().allocated, bytes);
    }
  });
}

TEST(Replica, ValidationIsTheLossThatTrainingWouldSee) {
  std::vector<std::string> flags = kSmall;
  flags.insert(flags.end(), {"data.shuffle=false", "train.global_batch=3", "train.eval_tokens=31"});
  const train::Config config = synthetic_config(flags);
  for (const int ranks : {1, 5}) {
    on_thread_ranks(ranks, [&](comm::Communicator& communicator) {
      const train::Datasets data = open_datasets(config);
      Device device;
      train::Replica replica(config, device, communicator);
      replica.initialize();
      replica.publish();
      const double validation = replica.evaluate(data.train);
      EXPECT_EQ(validation, replica.train(data.train, 1).loss);
    });
  }
}

TEST(StepProgram, OptimizerStateIsSharedOutAmongRanks) {
  const auto state_bytes = [](parallel::DataRank place) {
    int64_t bytes = 0;
    for (const executor::Block& block :
         train::build_step_program(synthetic_config(), place).program.blocks) {
      if (block.name.starts_with("Adam's")) bytes += block.bytes;
    }
    return static_cast<double>(bytes);
  };
  EXPECT_NEAR(state_bytes({0, 1}) / state_bytes({6, 7}), 7, 1e-3);
  EXPECT_NEAR(state_bytes({0, 1}) / state_bytes({4000, 4096}), 4096, 40);
}

}  // namespace
}  // namespace braid::test
