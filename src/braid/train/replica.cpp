#include "braid/train/replica.h"

#include <cmath>

#include "braid/comm/host.h"
#include "braid/kernels/threads.h"
#include "braid/train/fit.h"

namespace braid::train {

using executor::Task;
using graph::Segment;
using ops::StepSums;

Replica::Replica(Blueprint blueprint, Device& device, const parallel::Teams& teams)
    : blueprint_(std::move(blueprint)),
      config_(blueprint_.config()),
      device_(device),
      communicator_(teams.world()),
      place_(blueprint_.mesh().place(communicator_.rank())),
      step_(build_step_program(blueprint_, communicator_.rank(), fit_recompute(blueprint_))),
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

void Replica::initialize() {
  const std::vector<checkpoint::Shard> shards = weights();
  executor_.compute_stream().call([&] {
    for (size_t index = 0; index < shards.size(); ++index) {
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

StepResult Replica::train(const data::Windows& windows, int64_t step, bool dumps) {
  load(windows, (step - 1) * config_.train.global_batch, blueprint_.deal());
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
  executor_.run(schedule, config_.run.traces(step) ? &result.spans : nullptr,
                dumps ? dump_.start(executor_) : nullptr);
  result.dumped = dump_.finish();
  result.loss = total(StepSums::kLoss) / batch_tokens;
  result.grad_norm = std::sqrt(total(StepSums::kSquaredNorm));
  result.comm_wait_seconds = executor_.compute_stream().waited_seconds() - waited;
  result.sent_bytes = executor_.sent_bytes() - sent;
  return result;
}

double Replica::evaluate(const data::Windows& windows) {
  const int64_t seq_len = config_.data.seq_len;
  int64_t count = windows.count();
  if (config_.train.eval_tokens > 0) {
    count = std::clamp<int64_t>(config_.train.eval_tokens / seq_len, 1, count);
  }
  run(Segment::Begin);
  for_blocks({0, count}, config_.train.global_batch, [&](Range some) {
    const parallel::Deal deal = blueprint_.deal(some.size());
    load(windows, some.begin, deal);
    executor_.run(blueprint_.tasks(step_.rank, deal,
                                   parallel::forward_only(place_.stage, blueprint_.mesh().stages(),
                                                          deal.rounds(), step_.program.slots)));
  });
  run(Segment::Evaluate);
  return total(StepSums::kLoss) / static_cast<double>(count * seq_len);
}

/// Copies this rank's part of the sequences that are dealt from `first` on to the device.
void Replica::load(const data::Windows& windows, int64_t first, const parallel::Deal& deal) {
  data::Batch batch;
  comm::agree(communicator_, [&] {
    for (const Range micro_batch : deal.micro_batches(place_.data)) {
      windows.read(micro_batch.shifted(first), batch);
    }
  });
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
