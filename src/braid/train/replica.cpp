#include "braid/train/replica.h"

#include <cmath>

#include "braid/comm/host.h"
#include "braid/kernels/threads.h"
#include "braid/train/fit.h"

namespace braid::train {

using executor::Task;
using graph::Segment;

Replica::Replica(const Config& config, Device& device, comm::Communicator& communicator)
    : config_(config),
      device_(device),
      communicator_(communicator),
      step_(fit_step_program(config, {communicator.rank(), communicator.size()})),
      dump_(step_.program, config.run.dump, device),
      pool_(device),
      executor_(step_.program, pool_, communicator, config.memory.poison) {}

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
  const int64_t batch = config_.train.global_batch;
  const auto batch_tokens = static_cast<double>(config_.batch_tokens());
  graph::Arguments arguments{
      .loss_weight = static_cast<float>(1 / batch_tokens),
      .learning_rate = optim::learning_rate(config_.schedule, step, config_.train.steps),
      .step = step};

  std::vector<Task> schedule{{Segment::Begin, arguments}};
  for (const Range tokens : load(windows, {(step - 1) * batch, step * batch})) {
    arguments.tokens = tokens;
    schedule.push_back({Segment::Forward, arguments});
    schedule.push_back({Segment::Backward, arguments});
  }
  StepResult result{.learning_rate = arguments.learning_rate};
  std::vector<executor::Span>* spans = config_.run.traces(step) ? &result.spans : nullptr;
  const double waited = executor_.compute_stream().waited_seconds();
  if (dumps) {
    executor_.run(schedule, spans,
                  [&](graph::ValueId id, const kernels::View& view) { dump_.note(id, view); });
    result.dumped = dump_.finish(executor_);
    schedule.clear();
  }
  schedule.push_back({Segment::Update, arguments});
  schedule.push_back({Segment::Publish, arguments});
  executor_.run(schedule, spans);
  result.loss = total(StepProgram::kLoss) / batch_tokens;
  result.grad_norm = std::sqrt(total(StepProgram::kSquaredNorm));
  result.comm_wait_seconds = executor_.compute_stream().waited_seconds() - waited;
  return result;
}

double Replica::evaluate(const data::Windows& windows) {
  const int64_t seq_len = config_.data.seq_len;
  int64_t count = windows.count();
  if (config_.train.eval_tokens > 0) {
    count = std::clamp<int64_t>(config_.train.eval_tokens / seq_len, 1, count);
  }
  run(Segment::Begin);
  for_blocks({0, count}, step_.rounds * step_.micro_batch * communicator_.size(), [&](Range some) {
    std::vector<Task> schedule;
    for (const Range tokens : load(windows, some)) schedule.push_back({Segment::Forward, {tokens}});
    executor_.run(schedule);
  });
  run(Segment::Evaluate);
  return total(StepProgram::kLoss) / static_cast<double>(count * seq_len);
}

/// Copies this rank's micro-batches of `sequences` to the device, and returns their rows there.
std::vector<Range> Replica::load(const data::Windows& windows, Range sequences) {
  data::Batch batch;
  std::vector<Range> rows;
  comm::agree(communicator_, [&] {
    for (const Range micro_batch : parallel::deal_micro_batches(
             sequences.size(), step_.micro_batch, {communicator_.rank(), communicator_.size()})) {
      const int64_t first = std::ssize(batch.tokens);
      windows.read(micro_batch.shifted(sequences.begin), batch);
      rows.push_back({first, std::ssize(batch.tokens)});
    }
  });
  device_.upload(batch.tokens, executor_.address(step_.tokens));
  device_.upload(batch.targets, executor_.address(step_.targets));
  return rows;
}

void Replica::run(Segment segment) {
  const Task task{segment};
  executor_.run({&task, 1});
}

double Replica::total(StepProgram::Total which) {
  return device_.download<double>(executor_.address(step_.totals), StepProgram::kTotals)[which];
}

}  // namespace braid::train
