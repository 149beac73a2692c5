#include "braid/train/replica.h"

#include <cmath>

#include "braid/comm/host.h"
#include "braid/kernels/elementwise.h"
#include "braid/kernels/threads.h"
#include "braid/train/datasets.h"
#include "braid/train/fit.h"

namespace braid::train {

using executor::Task;
using graph::Segment;
using ops::StepSums;

namespace {

StepProgram with_threads(StepProgram step, int threads) {
  if (threads > 0) step.program.threads = std::min(step.program.threads, threads);
  return step;
}

}  // namespace

Replica::Replica(Blueprint blueprint, Device& device, const parallel::Teams& teams, int threads)
    : blueprint_(std::move(blueprint)),
      config_(blueprint_.config()),
      device_(device),
      communicator_(teams.world()),
      pipeline_(teams.by_team()[static_cast<size_t>(parallel::Team::Activations)]),
      place_(blueprint_.mesh().place(communicator_.rank())),
      step_(with_threads(fit_step_program(blueprint_, communicator_.rank()), threads)),
      dump_(step_.program, config_.run.dump, device),
      pool_(device),
      executor_(step_.program, pool_, teams.by_team(), config_.memory.poison) {}

std::vector<checkpoint::Shard> Replica::weights() const {
  std::vector<checkpoint::Shard> shards;
  add_shards("params", &OwnedParameter::weights, shards);
  return shards;
}

std::vector<checkpoint::Shard> Replica::state() const {
  std::vector<checkpoint::Shard> shards = weights();
  add_shards("optim/m", &OwnedParameter::m, shards);
  add_shards("optim/v", &OwnedParameter::v, shards);
  return shards;
}

void Replica::add_shards(std::string_view group, graph::ValueId OwnedParameter::*value,
                         std::vector<checkpoint::Shard>& shards) const {
  for (const OwnedParameter& parameter : step_.parameters) {
    shards.push_back({fmt::format("{}/{}", group, parameter.name), parameter.shape, parameter.boxes,
                      executor_.address(parameter.*value) + parameter.first * size_of(DType::F32)});
  }
}

std::vector<checkpoint::Shard> Replica::snapshot() {
  std::vector<checkpoint::Shard> shards = state();
  executor_.compute_stream().call([&] {
    Address next = executor_.last_block();
    for (checkpoint::Shard& shard : shards) {
      int64_t size = 0;
      for (const Box& box : shard.boxes) size += box.size();
      const kernels::View to{next, DType::F32, size, 1};
      kernels::copy({std::exchange(shard.address, next), DType::F32, size, 1}, to,
                    kernels::Write::Overwrite);
      next = next + to.bytes();
    }
  });
  return shards;
}

void Replica::initialize(const std::function<bool(std::string_view)>& takes) {
  const std::vector<checkpoint::Shard> shards = weights();
  executor_.compute_stream().call([&] {
    for (size_t index = 0; index < shards.size(); ++index) {
      if (takes && !takes(step_.parameters[index].name)) continue;
      const model::Initializer& initial = step_.parameters[index].initial;
      const int64_t width = columns_of(shards[index].shape);
      checkpoint::for_pieces(shards[index], [&](const Box& box, Address address) {
        std::vector<float> values(box.size());
        kernels::parallel_for(box.size(), [&](Range share, int) {
          for (int64_t i = share.begin; i < share.end; ++i) {
            values[i] = initial(box.index_in_whole(i, width));
          }
        });
        device_.upload(values, address);
      });
    }
  });
}

void Replica::publish() { run(Segment::Publish); }

StepResult Replica::train(const data::Windows& windows, int64_t step, int64_t first, bool dumps) {
  load([&] {
    return read_ahead_of_ == std::pair(&windows, first) ? read_ahead_.get()
                                                        : read(windows, first, blueprint_.deal());
  });
  const int64_t next = first + config_.train.global_batch;
  read_ahead_of_ = {&windows, next};
  read_ahead_ = std::async(
      std::launch::async, [this, windows, next] { return read(windows, next, blueprint_.deal()); });
  std::vector<Task> schedule = blueprint_.step_tasks(step_.rank);

  const auto batch_tokens = static_cast<double>(config_.batch_tokens());
  StepResult result{.learning_rate =
                        optim::learning_rate(config_.schedule, step, config_.train.steps)};
  for (Task& task : schedule) {
    task.arguments.loss_weight = static_cast<float>(1 / batch_tokens);
    task.arguments.learning_rate = result.learning_rate;
    task.arguments.step = step;
  }
  const double waited = executor_.compute_stream().waited_seconds();
  const int64_t sent = executor_.sent_bytes();
  executor_.run(schedule, &result.spans, dumps ? dump_.start(executor_) : nullptr);
  result.dumped = dump_.finish();
  result.loss = total(StepSums::kLoss) / batch_tokens;
  result.grad_norm = std::sqrt(total(StepSums::kSquaredNorm));
  result.comm_wait_seconds = executor_.compute_stream().waited_seconds() - waited;
  result.sent_bytes = executor_.sent_bytes() - sent;
  return result;
}

std::optional<Validation> Replica::evaluate(const data::Windows& windows,
                                            const std::function<bool()>& gives_up) {
  const int64_t seq_len = config_.data.seq_len;
  const int64_t count = validated_sequences(config_, windows);
  const bool mixes = config_.model.residual != model::ResidualForm::Plain;
  MixingProbe mixing(config_.model, step_.program, device_);
  const executor::Probe watch = std::bind_front(&MixingProbe::see, &mixing);
  run(Segment::Begin);
  for (int64_t first = 0; first < count; first += config_.train.global_batch) {
    if (gives_up && gives_up()) return std::nullopt;
    const parallel::Deal deal =
        blueprint_.deal(std::min(count - first, config_.train.global_batch));
    load([&] { return read(windows, first, deal); });
    const parallel::Schedule schedule = parallel::forward_only(
        place_.stage, blueprint_.mesh().stages(), deal.rounds(), step_.program.slots);
    executor_.run(blueprint_.tasks(step_.rank, deal, schedule), nullptr,
                  first == 0 ? watch : nullptr);
  }
  run(Segment::Evaluate);
  const int64_t watched = std::min(count, config_.train.global_batch) * seq_len;
  return Validation{total(StepSums::kLoss) / static_cast<double>(count * seq_len),
                    mixes ? mixing.finish(watched, communicator_, pipeline_) : Mixing{}};
}

/// This rank's of the sequences that are dealt from `first` on.
data::Batch Replica::read(const data::Windows& windows, int64_t first,
                          const parallel::Deal& deal) const {
  data::Batch batch;
  for (const Range micro_batch : deal.micro_batches(place_.data))
    windows.read(micro_batch.shifted(first), batch);
  return batch;
}

/// Copies this rank's part of each sequence to the device.
void Replica::load(const std::function<data::Batch()>& get) {
  data::Batch batch;
  comm::agree(communicator_, [&] { batch = get(); });
  const int64_t seq_len = config_.data.seq_len;
  const auto upload = [&](const std::vector<int32_t>& whole, graph::ValueId input) {
    std::vector<int32_t> own;
    for (auto sequence = whole.begin(); sequence != whole.end(); sequence += seq_len) {
      for (const Range piece : step_.program.part.sequence.positions(seq_len)) {
        own.insert(own.end(), sequence + piece.begin, sequence + piece.end);
      }
    }
    device_.upload(own, executor_.address(input));
  };
  upload(batch.tokens, step_.tokens);
  upload(batch.targets, step_.targets);
}

void Replica::run(Segment segment) {
  const Task task{segment};
  executor_.run({&task, 1});
}

double Replica::total(StepSums::Total which) {
  return device_.download<double>(executor_.address(step_.totals), StepSums::kTotals)[which];
}

}  // namespace braid::train
