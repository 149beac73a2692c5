#include "support/thread_job.h"

#include "braid/compiler/fit.h"
#include "braid/tools/plan/dry_run.h"
#include "braid/train/datasets.h"
#include "braid/train/engine.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

void upload(const Arrays& from, const checkpoint::Shard& shard, Device& device) {
  if (!from.contains(shard.path)) return;
  checkpoint::for_chunks(shard, [&](const Box& box, Address address) {
    std::vector<float> values(box.size());
    for (int64_t i = 0; i < box.size(); ++i)
      values[i] = from.at(shard.path).values.at(box.index_in_whole(i, columns_of(shard.shape)));
    device.upload(values, address);
  });
}

/// Elements that no rank has written yet are NaNs.
void download(const checkpoint::Shard& shard, Device& device, Arrays& to) {
  Array& array = to[shard.path];
  array.shape = sizes_of(shard.shape);
  array.values.resize(size_of(shard.shape), NAN);
  checkpoint::for_chunks(shard, [&](const Box& box, Address address) {
    const std::vector<float> values = device.download<float>(address, box.size());
    for (int64_t i = 0; i < box.size(); ++i) {
      float& element = array.values.at(box.index_in_whole(i, columns_of(shard.shape)));
      if (!std::isnan(element)) throw Error("two ranks own an element of {}", shard.path);
      element = values[i];
    }
  });
}

}  // namespace

ThreadJob& ThreadJob::train(const compiler::ParallelPlan& plan, int64_t last_step) {
  const int ranks = plan.mesh().ranks();
  std::vector<std::vector<std::unique_ptr<comm::Transport>>> transports(parallel::kGroupKinds);
  for (auto& of_kind : transports) of_kind = memory_transports(ranks);
  const int64_t first_step = std::ssize(loss) + 1;
  peak_bytes.assign(ranks, 0);
  sent_bytes.assign(ranks, 0);
  crossings.assign(ranks, {});
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks && plan.config().ranks_per_node > 0; ++rank)
    nodes[rank] = static_cast<int>(rank / plan.config().ranks_per_node);
  std::mutex mutex;
  Arrays saved;
  const Tuning earlier = tuning;
  timed = 0;
  on_thread_ranks(ranks, [&](comm::Communicator& world) {
    const int rank = world.rank();
    size_t next = 0;
    world.place({nodes, rank});
    const auto connect = [&](const std::vector<int>& peers) {
      return only_to(peers, std::move(transports.at(next++)[rank]));
    };
    const parallel::Communicators communicators(plan.mesh(), world, connect, nodes,
                                                plan.config().train.reproducible);
    const train::Datasets data = [&] {
      const std::lock_guard lock(mutex);  // It may read a checkpoint, and HDF5 is not thread-safe.
      return train::open_datasets(plan.config());
    }();
    // Real GPUs in one process would stall one another, so there the ranks share the first.
    const backend::DeviceKind kind = plan.config().train.device;
    const std::unique_ptr<backend::Backend> opened =
        backend::open(kind, kind == backend::DeviceKind::Cuda ? 0 : rank);
    Device& device = opened->device();
    const cluster::Route::Kind way =
        cluster::choose_route(plan.config().comm.backend, false, *opened, world).kind;
    if (rank == 0) route = way;
    const cluster::ProcessGroups groups(communicators, *opened, way, comm::kNever,
                                        [](const std::string& error) {
                                          fmt::print(stderr, "{}\n", error);
                                          std::abort();
                                        });
    train::Engine engine(plan, *opened, groups);
    if (state.empty()) engine.initialize();
    for (const checkpoint::Shard& shard : engine.state()) upload(state, shard, device);
    engine.sync_parameters();
    opened->tuner().adopt(earlier);
    const int64_t first = (first_step - 1) * plan.config().train.global_batch;
    const size_t own_timed = tunes ? engine.tune(data.train, first).size() : 0;
    for (int64_t step = first_step; step <= last_step; ++step) {
      const telemetry::StepResult result =
          engine.train(data.train, step, (step - 1) * plan.config().train.global_batch);
      const double validation =
          data.valid.empty() ? 0 : engine.evaluate(data.valid[0].dataset).value().loss;
      sent_bytes[rank] = result.sent_bytes;
      crossings[rank] = result.crossing;
      if (rank != 0) continue;
      loss.push_back(result.loss);
      grad_norm.push_back(result.grad_norm);
      valid_loss.push_back(validation);
    }
    peak_bytes[rank] = engine.pool().peak_bytes();
    const std::lock_guard lock(mutex);
    timed += own_timed;
    if (rank == 0) tuning = opened->tuner().tuning();
    for (const checkpoint::Shard& shard : engine.state()) download(shard, device, saved);
  });
  state = std::move(saved);
  return *this;
}

Trajectory ThreadJob::trajectory() const {
  Trajectory result{loss, grad_norm};
  for (const auto& [path, array] : state) {
    if (path.starts_with("params/")) result.params[fs::path(path).filename()] = array;
  }
  return result;
}

void expect_planned_costs(const ThreadJob& job, const compiler::ParallelPlan& plan) {
  for (int rank = 0; rank < plan.mesh().ranks(); ++rank) {
    const plan::DryRun planned = plan::describe(plan, compiler::fit_step_program(plan, rank));
    EXPECT_EQ(job.peak_bytes[rank], planned.peak_bytes) << "rank " << rank;
    if (plan.config().parallel.expert > 1) continue;  // Then the traffic depends on the routing.
    EXPECT_EQ(job.sent_bytes[rank], planned.traffic.sent_bytes) << "rank " << rank;
    if (job.route == cluster::Route::kNccl) continue;
    EXPECT_EQ(job.crossings[rank].bytes, planned.traffic.crossing.bytes) << "rank " << rank;
    EXPECT_EQ(job.crossings[rank].messages, planned.traffic.crossing.messages) << "rank " << rank;
  }
  EXPECT_EQ(
      fit_peak_rank_program(plan).rank,
      std::max_element(job.peak_bytes.begin(), job.peak_bytes.end()) - job.peak_bytes.begin());
}

void expect_same_first_moments(const ThreadJob& actual, const ThreadJob& expected) {
  int compared = 0;
  for (const auto& [path, array] : expected.state) {
    if (!path.starts_with("optim/m/") && !path.starts_with("optim/momentum/")) continue;
    double length = 0;
    double distance = 0;
    for (size_t i = 0; i < array.values.size(); ++i) {
      length = std::hypot(length, array.values[i]);
      distance = std::hypot(distance, actual.state.at(path).values.at(i) - array.values[i]);
    }
    // Some gradients are zero but for rounding.
    EXPECT_LE(distance, 1e-2 * length + 1e-7) << path;
    ++compared;
  }
  EXPECT_GT(compared, 0);
}

void expect_same_bits(const ThreadJob& actual, const ThreadJob& expected) {
  EXPECT_EQ(actual.loss, expected.loss);
  EXPECT_EQ(actual.grad_norm, expected.grad_norm);
  EXPECT_EQ(actual.valid_loss, expected.valid_loss);
  EXPECT_TRUE(actual.state == expected.state);
}

}  // namespace braid::test
