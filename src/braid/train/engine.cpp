#include "braid/train/engine.h"

#include <algorithm>
#include <cmath>

#include "braid/backend/cpu/threads.h"
#include "braid/comm/collectives/host.h"
#include "braid/compiler/fit.h"
#include "braid/train/datasets.h"

namespace braid::train {

using executor::Tap;
using executor::Task;
using graph::Segment;
using ops::StepSums;

namespace {

/// An engine's step that uses no graphs, so that each op is timed once it is warm.
constexpr int64_t kStepOfSingleOps = 3;

compiler::StepProgram with_threads(compiler::StepProgram step, int threads) {
  if (threads > 0) step.program.target.threads = std::min(step.program.target.threads, threads);
  return step;
}

}  // namespace

Engine::Engine(compiler::ParallelPlan plan, backend::Backend& backend,
               const cluster::ProcessGroups& groups, int threads)
    : plan_(std::move(plan)),
      config_(plan_.config()),
      device_(backend.device()),
      tuner_(backend.tuner()),
      communicator_(groups.communicators().world()),
      pipeline_(groups.communicators()
                    .by_kind()[static_cast<size_t>(parallel::GroupKind::PipelineActivations)]),
      place_(plan_.mesh().place(communicator_.rank())),
      step_(with_threads(compiler::fit_step_program(plan_, communicator_.rank()), threads)),
      dump_taps_(telemetry::dump_taps(step_.program, config_.run.dump)),
      pool_(device_),
      executor_(step_.program, backend, pool_, groups.by_kind(), config_.memory.poison),
      pinned_snapshot_(device_, "the snapshot for checkpoints"),
      snapshot_stream_(device_.make_stream()) {
  if (!step_.has_snapshot) return;
  snapshot_ = step_.program.target.is_host ? executor_.last_allocation()
                                           : pinned_snapshot_.reserve(step_.snapshot_bytes);
}

std::vector<checkpoint::Shard> Engine::weights() const { return shards_in("params"); }

std::vector<checkpoint::Shard> Engine::state() const {
  std::set<std::string> groups;
  for (const compiler::OwnedParameter& parameter : step_.parameters) {
    for (const auto& entry : parameter.values) groups.insert(entry.first);
  }
  groups.erase("params");
  std::vector<checkpoint::Shard> all = weights();
  for (const std::string& group : groups)
    std::ranges::move(shards_in(group), std::back_inserter(all));
  return all;
}

// A parameter of another pipeline stage has no boxes, and so needs no address.
std::vector<checkpoint::Shard> Engine::shards_in(const std::string& group) const {
  std::vector<checkpoint::Shard> shards;
  for (const compiler::OwnedParameter& parameter : step_.parameters) {
    if (!parameter.values.contains(group)) continue;
    shards.push_back(
        {fmt::format("{}/{}", group, parameter.name), parameter.shape, parameter.boxes});
    if (parameter.boxes.empty()) continue;
    shards.back().address =
        executor_.address(parameter.values.at(group)) + parameter.first * size_of(DType::F32);
  }
  return shards;
}

Snapshot Engine::snapshot() {
  std::vector<checkpoint::Shard> shards = state();
  Address next = snapshot_;
  for (checkpoint::Shard& shard : shards) {
    int64_t bytes = 0;
    for (const Box& box : shard.boxes) bytes += box.size() * size_of(DType::F32);
    snapshot_stream_->copy(std::exchange(shard.address, next), next, bytes);
    next = next + bytes;
  }
  const EventPtr filled = snapshot_stream_->record();
  executor_.hold_update(filled);
  return {shards, filled};
}

void Engine::initialize(bool only_mixing) {
  const std::vector<checkpoint::Shard> shards = weights();
  HostStream().call([&] {
    cpu::use_threads(step_.program.target.threads);
    for (size_t index = 0; index < shards.size(); ++index) {
      if (only_mixing && !step_.parameters[index].is_mixing) continue;
      const model::Initializer& initial = step_.parameters[index].initial;
      const int64_t width = columns_of(shards[index].shape);
      checkpoint::for_chunks(shards[index], [&](const Box& box, Address address) {
        std::vector<float> values(box.size());
        cpu::parallel_for(box.size(), [&](Range share, int) {
          for (int64_t i = share.begin; i < share.end; ++i) {
            values[i] = initial(box.index_in_whole(i, width));
          }
        });
        device_.upload(values, address);
      });
    }
  });
}

// Which problems a step has depends on the program alone. So a job that resumes in the same layout
// times nothing, and launches just what the unbroken run would.
std::vector<Tuner::Timing> Engine::tune(const data::Blend& blend, int64_t first) {
  executor::Request request = load([&] { return read(blend, first, plan_.assignment()); }).request;
  request.tunes = true;
  std::vector<Task> schedule = plan_.step_tasks(step_.rank);
  schedule.pop_back();
  for (Task& task : schedule)
    task.arguments.loss_weight = 1 / static_cast<float>(config_.batch_tokens());
  executor_.run(schedule, request);

  std::vector<Tuner::Timing> timings = tuner_.take_timings();
  checkpoint::History own;
  for (const Tuner::Timing& timing : timings)
    own.tuning[tuner_.machine()][timing.problem] = timing.names[timing.chosen];
  std::vector<std::string> all = comm::all_gather(communicator_, to_text(own));
  for (; !all.empty(); all.pop_back()) tuner_.adopt(checkpoint::parse_history(all.back()).tuning);
  return timings;
}

telemetry::StepResult Engine::train(const data::Blend& blend, int64_t step, int64_t first,
                                    const Steering& steering) {
  auto [request, counted] = read_ahead_ && read_ahead_of_ == std::pair(&blend, first)
                                ? std::move(*read_ahead_)
                                : load([&] { return read(blend, first, plan_.assignment()); });
  read_ahead_.reset();
  read_ahead_of_ = {&blend, first + config_.train.global_batch + steering.gap};
  std::future<data::Batch> next = std::async(
      std::launch::async, [&] { return read(blend, read_ahead_of_.second, plan_.assignment()); });
  std::vector<Task> schedule = plan_.step_tasks(step_.rank);

  const auto targets = static_cast<double>(std::max<int64_t>(counted, 1));
  telemetry::StepResult result{
      .learning_rate = optim::learning_rate(config_.schedule, step, config_.train.steps,
                                            steering.schedule_origin),
      .counted_tokens = counted};
  for (Task& task : schedule) {
    task.arguments.loss_weight = static_cast<float>(1 / targets);
    task.arguments.learning_rate = result.learning_rate;
    task.arguments.step = step - steering.skipped_updates;
  }
  request.is_timed = true;
  request.uses_graphs = ++steps_taken_ != kStepOfSingleOps && !steering.is_traced && uses_graphs();
  if (steering.dumps) request.taps = dump_taps_;
  request.taps[step_.totals] = Tap::AfterRun;
  if (step_.expert_loads != graph::kAbsent) request.taps[step_.expert_loads] = Tap::AfterRun;
  const auto run_counted = [&](std::span<const Task> tasks, const executor::Request& asked) {
    const int64_t sent = executor_.sent_bytes();
    const comm::Crossing crossed = executor_.crossing();
    executor::Outcome outcome = executor_.run(tasks, asked);
    const comm::Crossing now = executor_.crossing();
    result.crossing += {now.bytes - crossed.bytes, now.messages - crossed.messages};
    result.sent_bytes += executor_.sent_bytes() - sent;
    result.spans.insert(result.spans.end(), outcome.spans.begin(), outcome.spans.end());
    result.comm_wait_seconds += outcome.waited_seconds;
    return std::move(outcome.readings);
  };
  // With a limit on the norm, the host reads that before it launches the update.
  const bool may_skip = std::isfinite(steering.most_norm);
  executor::Readings readings =
      run_counted(std::span(schedule).first(schedule.size() - (may_skip ? 1 : 0)), request);
  const std::vector<double> totals = readings.extract(step_.totals).mapped().elements<double>();
  result.loss = totals[StepSums::kLoss] / targets;
  result.grad_norm = std::sqrt(totals[StepSums::kSquaredNorm]);
  if (config_.optimizer.z_loss > 0) result.z_loss = totals[StepSums::kZLoss] / targets;
  std::vector<uint64_t> extremes = load_extremes(readings);
  if (!extremes.empty() && config_.model.moe.balance_loss > 0) {
    const int64_t terms = config_.batch_tokens() * std::ssize(extremes) / 2;
    result.balance_loss = totals[StepSums::kBalanceLoss] / static_cast<double>(terms);
  }
  result.dumped = telemetry::dumped_arrays(step_.program, readings);
  result.is_skipped = may_skip && !(result.grad_norm <= steering.most_norm);
  if (may_skip && !result.is_skipped) run_counted({&schedule.back(), 1}, {.is_timed = true});
  share_scalars(std::move(next), std::move(extremes), steering, result);
  return result;
}

/// The most and least tokens of an expert in each layer. One rank of each stage speaks for it.
std::vector<uint64_t> Engine::load_extremes(executor::Readings& readings) const {
  const model::MoeConfig& moe = config_.model.moe;
  if (!config_.model.has_experts(config_.model.layers - 1)) return {};
  const int64_t layers = config_.model.layers - moe.dense_layers;
  std::vector<uint64_t> extremes(2 * layers);
  if (step_.expert_loads == graph::kAbsent) return extremes;
  const std::vector<float> loads = readings.extract(step_.expert_loads).mapped().elements<float>();
  if (step_.rank != plan_.mesh().rank_at({.stage = place_.stage})) return extremes;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto [least, most] =
        std::ranges::minmax(std::span(loads).subspan(layer * moe.experts, moe.experts));
    extremes[2 * layer] = static_cast<uint64_t>(most);
    extremes[2 * layer + 1] = static_cast<uint64_t>(least);
  }
  return extremes;
}

/// One all-reduce adds up the experts' `extremes`, the caller's numbers, and the `next` batch's
/// count.
void Engine::share_scalars(std::future<data::Batch> next, std::vector<uint64_t> extremes,
                           const Steering& steering, telemetry::StepResult& result) {
  std::optional<data::Batch> batch;
  try {
    batch = next.get();
  } catch (const std::exception&) {
    batch.reset();  // A step that needs it reads it again, and reports the fault.
  }
  const auto loads = std::ssize(extremes);
  std::vector<uint64_t> sums = std::move(extremes);
  if (steering.shared) std::ranges::copy(steering.shared(result), std::back_inserter(sums));
  sums.insert(sums.end(), {batch ? own_count(*batch) : 0, batch ? 0U : 1U});
  sums = comm::all_reduce(communicator_, std::move(sums));

  if (batch && sums.back() == 0)
    read_ahead_ = Loaded{request_for(*batch), static_cast<int64_t>(sums.end()[-2])};
  result.sums.assign(sums.begin() + loads, sums.end() - 2);
  const model::MoeConfig& moe = config_.model.moe;
  for (int64_t i = 0; i < loads; ++i) {
    const double mean =
        static_cast<double>(config_.batch_tokens() * moe.top_k) / static_cast<double>(moe.experts);
    (i % 2 == 0 ? result.expert_loads.most : result.expert_loads.least)
        .push_back(static_cast<double>(sums[i]) / mean);
  }
}

std::optional<telemetry::Validation> Engine::evaluate(const data::Dataset& dataset,
                                                      const std::function<bool()>& gives_up) {
  const int64_t seq_len = config_.data.seq_len;
  const data::Dataset validated = validated_sequences(config_, dataset);
  const int64_t count = validated.count();
  const bool mixes = config_.model.residual != model::ResidualForm::Plain;
  telemetry::MixingProbe mixing(config_.model, step_.program, plan_.first_sublayers());
  run(Segment::Begin);
  int64_t targets = 0;
  for (int64_t first = 0; first < count; first += config_.train.global_batch) {
    if (gives_up && gives_up()) return std::nullopt;
    const parallel::MicroBatchAssignment assignment =
        plan_.assignment(std::min(count - first, config_.train.global_batch));
    auto [request, counted] = load([&] { return read(validated, first, assignment); });
    targets += counted;
    request.uses_graphs = uses_graphs();
    if (first == 0) request.taps = mixing.taps();
    const parallel::Actions schedule =
        forward_only(plan_.schedule(place_.stage).actions, assignment.count());
    const executor::Outcome outcome =
        executor_.run(plan_.tasks(step_.rank, assignment, schedule), request);
    if (first == 0) mixing.add_readings(outcome.readings);
  }
  const std::vector<double> totals =
      run(Segment::Evaluate, {.taps = {{step_.totals, Tap::AfterRun}}})
          .readings.at(step_.totals)
          .elements<double>();
  const int64_t watched = std::min(count, config_.train.global_batch) * seq_len;
  return telemetry::Validation{
      totals[StepSums::kLoss] / static_cast<double>(targets),
      mixes ? mixing.finish(watched, communicator_, pipeline_) : telemetry::MixingMetrics{}};
}

/// Reads this rank's micro-batches of the batch that starts at sequence `first`.
template <class Series>
data::Batch Engine::read(const Series& series, int64_t first,
                         const parallel::MicroBatchAssignment& assignment) const {
  data::Batch batch;
  for (const Range micro_batch : assignment.micro_batches(place_.data))
    series.read(micro_batch.shifted(first), batch);
  return batch;
}

Engine::Loaded Engine::load(const std::function<data::Batch()>& get) {
  data::Batch batch;
  comm::agree(communicator_, [&] { batch = get(); });
  return {request_for(batch),
          static_cast<int64_t>(comm::all_reduce(communicator_, {own_count(batch)})[0])};
}

executor::Request Engine::request_for(const data::Batch& batch) const {
  return step_.inputs.request(batch, config_.data.seq_len, step_.program.part.sequence);
}

/// The ranks of one data-parallel replica all read the same sequences, and the first counts them.
uint64_t Engine::own_count(const data::Batch& batch) const {
  return step_.rank == plan_.mesh().rank_at({.data = place_.data}) ? batch.counted() : 0;
}

executor::Outcome Engine::run(Segment segment, const executor::Request& request) {
  const Task task{segment};
  return executor_.run({&task, 1}, request);
}

}  // namespace braid::train
